"""What readers share, ours and yours. Nothing here knows one framework from another.

The names in `__all__` are public. See `docs/internals/adding-a-reader.md`.
"""

from exporter.errors import MalformedError
from exporter.ir import GraphBuilder
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.parsed import checked, member, members
from exporter.readers.toolkit.reader import FileReader, ObjectReader, Request, lazy
from exporter.readers.toolkit.scopes import place_with_readers, scope_ops_by_weights, split_path
from exporter.readers.toolkit.shapes import infer_shapes
from exporter.readers.toolkit.text_messages import parse_text_message
from exporter.readers.toolkit.wire import parse_without_weights

__all__ = [
    "FileReader",
    "GraphBuilder",
    "MalformedError",
    "ModelFile",
    "ObjectReader",
    "Request",
    "checked",
    "infer_shapes",
    "lazy",
    "member",
    "members",
    "parse_text_message",
    "parse_without_weights",
    "place_with_readers",
    "scope_ops_by_weights",
    "split_path",
]
