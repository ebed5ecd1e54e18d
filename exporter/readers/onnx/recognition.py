"""Tells ONNX models from everything else, without importing `onnx`."""

from __future__ import annotations

import re
from typing import Literal

from exporter.readers.toolkit import wire
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.json_members import has_member
from exporter.readers.toolkit.reader import Request

Encoding = Literal["binary", "syntax", "textproto", "json"]

COMMENT_LINE = re.compile(r"^[ \t]*(?://|#).*", re.MULTILINE)

_IR_VERSION, _MODEL_VERSION, _GRAPH, _OPSET_IMPORT = 1, 5, 7, 8

_TEXT_FORMS: dict[Encoding, str] = {
    "syntax": r"""
        <[^<>]* \b(ir_version|opset_import) \s*:
        | [\w"][^\s(]* \s* \( [^=]* (=[^=>]*)* => \s* \(
    """,
    "textproto": r"(?=\w+\s*[:{]) (.*\n)*? (ir_version \s*:\s* \d | opset_import \s*:?\s* \{)",
}


def is_model_proto(model: object, _: Request) -> bool:
    """Tell whether an object is a `ModelProto`."""
    descriptor = getattr(type(model), "DESCRIPTOR", None)
    return getattr(descriptor, "full_name", None) == "onnx.ModelProto"


def is_model_file(file: ModelFile) -> bool:
    """Tell whether a file is, or starts like, an ONNX model."""
    return encoding_of(file) is not None


def encoding_of(file: ModelFile) -> Encoding | None:
    """Return the form in which a file holds an ONNX model."""
    if _is_binary(file):
        return "binary"
    if has_member(file, "graph", r"\{") and (
        has_member(file, "ir_?[vV]ersion", r'"?\d+\b[^.]') or has_member(file, "opType")
    ):
        return "json"
    head = COMMENT_LINE.sub("", file.head).lstrip()
    matching = (form for form, start in _TEXT_FORMS.items() if re.match(start, head, re.VERBOSE))
    return next(matching, None)


def _is_binary(file: ModelFile) -> bool:
    """MindIR has the same field numbers, but its `ir_version` is a string."""
    fields = wire.leading_fields(file.data)
    for field in fields:
        is_number = field.number in (_IR_VERSION, _MODEL_VERSION)
        if field.number <= _OPSET_IMPORT and field.wire_type != (
            wire.VARINT if is_number else wire.BYTES
        ):
            return False
    numbers = [field.number for field in fields]
    if _GRAPH in numbers:
        return numbers[0] <= _OPSET_IMPORT and (_IR_VERSION in numbers or _OPSET_IMPORT in numbers)
    # Cut off before its graph, a model starts like a SavedModel and many other messages.
    is_header = numbers[:1] == [_IR_VERSION] and len(set(numbers)) == len(numbers)
    return is_header and file.name.lower().endswith(".onnx") and len(file.data) < 256
