"""Tells TensorFlow's files apart by their structure."""

from __future__ import annotations

import re
from enum import StrEnum

from exporter.errors import ModelNotFoundError
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import lazy
from exporter.readers.toolkit.records import event_files, is_event_file
from exporter.readers.toolkit.wire import BYTES, VARINT, Buffer, Field, leading_fields


class Container(StrEnum):
    """The messages that hold a graph."""

    GRAPH = "GraphDef"
    META_GRAPH = "MetaGraph"
    SAVED_MODEL = "SavedModel"


_OP_TYPE = re.compile(rb"[A-Za-z_][\w.:> -]{0,255}")
_NODES_SEEN, _ATTR = 16, 5
_LAST_FIELD = 9
"""No field of a graph, a node or a MetaGraph has a higher number, with a little room to grow."""
_known_ops = lazy(f"{__package__}.definitions:known_ops")
_SCHEMA_VERSION_1 = b"\x08\x01"
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_TEXT_STARTS = {
    Container.GRAPH: r"(node|library|versions)[\s:\[]*[{<].*?\bop\s*:\s*[\"']",
    Container.META_GRAPH: r"(meta_info_def|graph_def)[\s:]*[{<]",
    Container.SAVED_MODEL: r"saved_model_schema_version\s*:|meta_graphs[\s:]*[{<]",
}
_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_SHARD = re.compile(r"\.data-\d{5}-of-\d{5}$", re.IGNORECASE)
_INDEX_FOOTER = (0xDB4775248B80FB57).to_bytes(8, "little")


def is_model(file: ModelFile) -> bool:
    """Recognise a file that holds a graph, or a SavedModel's directory."""
    if file.is_dir:
        return saved_model_file(file) is not None
    if file.name.lower() in _SAVED_MODEL_NAMES and file.data[:3] == _SCHEMA_VERSION_1 + b"\x12":
        return True  # It may be cut short before its graph.
    return is_event_file(file) or bool(binary_container(file.data) or text_container(file))


def is_training_output(file: ModelFile) -> bool:
    """Recognise a log directory, a directory of checkpoints, or a part of a checkpoint."""
    if not file.is_dir:
        return (
            bool(_CHECKPOINT_SHARD.search(file.name))
            or file.data[-8:] == _INDEX_FOOTER
            or file.head.startswith("model_checkpoint_path:")
        )
    try:
        return holds_checkpoint(file) or bool(event_files(file))
    except ModelNotFoundError:  # A broken link, or a folder that is not ours to list.
        return False


def holds_checkpoint(directory: ModelFile) -> bool:
    """Tell whether a directory has a checkpoint's weights in it."""
    return any(map(_CHECKPOINT_SHARD.search, directory.children()))


def saved_model_file(directory: ModelFile) -> ModelFile | None:
    """Return the file that makes a directory a SavedModel."""
    children = directory.children().items()
    return next((file for name, file in children if name.lower() in _SAVED_MODEL_NAMES), None)


def text_container(file: ModelFile) -> Container | None:
    """Return the message that a text file starts like."""
    head = _COMMENT.sub("", file.head).lstrip()
    starts = _TEXT_STARTS.items()
    return next((each for each, start in starts if re.match(start, head, re.DOTALL)), None)


def binary_container(data: Buffer) -> Container | None:
    """Return the message that some bytes start like."""
    whole = Field(0, BYTES, 0, len(data))
    if _is_graph(data, whole):
        return Container.GRAPH
    if _is_meta_graph(data, whole):
        return Container.META_GRAPH
    is_saved = data[:2] == _SCHEMA_VERSION_1 and _fits(_fields(data, whole), 2, numeric=1)
    if is_saved and _is_meta_graph(data, _nested(data, whole, 2)):
        return Container.SAVED_MODEL
    return None


def _is_graph(data: Buffer, graph: Field | None) -> bool:
    """Look for a well-formed first node, and one with attributes or an op that TensorFlow defines.

    Many other formats begin with a list of messages that each begin with two names.
    """
    fields = _fields(data, graph)
    nodes = [each for each in fields if each.number == 1][:_NODES_SEEN]
    if not (nodes and _fits(fields, numeric=3) and _is_node(data, nodes[0])):
        return False
    nodes = [each for each in nodes if _is_node(data, each)]
    return any(_nested(data, each, _ATTR, 2) or _has_known_op(data, each) for each in nodes)


def _is_node(data: Buffer, node: Field) -> bool:
    fields = _fields(data, node)
    numbers = [each.number for each in fields]
    return (
        _fits(fields)
        and numbers.count(1) == numbers.count(2) == 1
        and _is_op_type(data, _nested(data, node, 2))
        and all(_fits(_fields(data, each), 2) for each in fields if each.number == _ATTR)
    )


def _has_known_op(data: Buffer, node: Field) -> bool:
    op = _nested(data, node, 2)
    return bool(op and data[op.start : op.end].decode(errors="replace") in _known_ops())


def _is_meta_graph(data: Buffer, meta: Field | None) -> bool:
    """Look for its graph or, in a file that was cut short, for the list of ops that comes first."""
    if not _fits(_fields(data, meta)):
        return False
    if _is_graph(data, _nested(data, meta, 2)):
        return True
    info = _nested(data, meta, 1)
    return bool(info and info.end > len(data) and _is_op_type(data, _nested(data, info, 2, 1, 1)))


def _fields(data: Buffer, message: Field | None) -> list[Field]:
    return leading_fields(data, message.start, message.end) if message else []


def _fits(fields: list[Field], last: int = _LAST_FIELD, numeric: int = 0) -> bool:
    """Tell whether all fields are text or messages, but for one number, and none is past `last`."""
    return all(
        each.number <= last and each.wire_type == (VARINT if each.number == numeric else BYTES)
        for each in fields
    )


def _is_op_type(data: Buffer, field: Field | None) -> bool:
    return bool(field and _OP_TYPE.fullmatch(data[field.start : min(field.end, field.start + 300)]))


def _nested(data: Buffer, message: Field | None, *numbers: int) -> Field | None:
    """Follow field numbers inwards. Fields can be stored in any order."""
    for number in numbers:
        found = _fields(data, message)
        message = next((each for each in found if each[:2] == (number, BYTES)), None)
    return message
