"""From a file in any of ONNX's four encodings to a `ModelProto` without weights."""

from __future__ import annotations

import json
import re

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Graph
from exporter.readers.onnx import protos
from exporter.readers.onnx.model import graph_of
from exporter.readers.onnx.recognition import COMMENT_LINE, encoding_of
from exporter.readers.toolkit import wire
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.nesting import limited_nesting
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.text_messages import parse_text_message

_PAYLOADS = {
    "TensorProto": (
        "raw_data",
        "float_data",
        "double_data",
        "int32_data",
        "int64_data",
        "uint64_data",
        "string_data",
    )
}
_PARSE_ERRORS = (
    DecodeError,
    text_format.Error,
    json_format.Error,
    onnx.parser.ParseError,
    # How exceptions of the C++ parser arrive:
    IndexError,
    OverflowError,
    RuntimeError,
    ValueError,
)
_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"?|#.*|([({\[])|([)}\]])')


def read_file(file: ModelFile, request: Request) -> Graph:
    """Read an ONNX file. Its external data is opened only to run it."""
    return graph_of(parse(file), request, lambda: parse(file, with_weights=True), file)


def parse(file: ModelFile, with_weights: bool = False) -> onnx.ModelProto:
    """Return the model in a file."""
    try:
        match encoding_of(file):
            case "syntax":
                return _parse_syntax(file.text())
            case "textproto":
                return parse_text_message(file.text(), onnx.ModelProto())
            case "json":
                return _parse_json(file.text())
            case _ if with_weights:
                file.stream.seek(0)  # Read and not mapped, so that the bytes are freed.
                return onnx.ModelProto.FromString(file.stream.read())
            case _:
                return wire.parse_without_weights(onnx.ModelProto, file.data, _PAYLOADS)
    except _PARSE_ERRORS as error:
        if "DecodeOptions_MaxDepth" in str(error):
            limits.PROTOBUF_NESTING.check(limits.PROTOBUF_NESTING.most + 1, str(file))
        detail = error.args[0] if error.args else error
        raise MalformedError(
            protos.text(detail) if isinstance(detail, bytes) else detail
        ) from error


def _parse_json(text: str) -> onnx.ModelProto:
    limits.NODES.check(text.count('"opType"') + text.count('"op_type"'))
    with limited_nesting():
        return json_format.ParseDict(
            json.loads(text), onnx.ModelProto(), ignore_unknown_fields=True
        )


def _parse_syntax(text: str) -> onnx.ModelProto:
    """Check the nesting first: the C++ parser recurses, and could overflow the stack."""
    text = COMMENT_LINE.sub("", text)
    depth = 0
    for opening, closing in _BRACKET.findall(text):
        depth += len(opening) - len(closing)
        limits.NESTING.check(depth)
    return onnx.parser.parse_model(text)
