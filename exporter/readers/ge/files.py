"""Opens each of GE's four kinds of file."""

from __future__ import annotations

import re
from typing import Any

from exporter.ir import Graph
from exporter.readers.ge import model_def, onnx_dump
from exporter.readers.ge.build import build
from exporter.readers.ge.om import model_partition
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.long_literals import text_without_long_literals
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.schemas import message_class
from exporter.readers.toolkit.text_messages import parse_text_message
from exporter.readers.toolkit.wire import parse_without_weights

_DTYPE_LINE = re.compile(r"^([ \t]*)dtype: *(DT_\w+)", re.MULTILINE)


def read_air(file: ModelFile, request: Request) -> Graph:
    """Read a bare binary model."""
    return _read_binary(file, request, 0, len(file.data))


def read_om(file: ModelFile, request: Request) -> Graph:
    """Read a compiled model."""
    return _read_binary(file, request, *model_partition(file))


def read_proto_dump(file: ModelFile, request: Request) -> Graph:
    """Read a `ge_proto` dump."""
    text = _DTYPE_LINE.sub(r'\1dtype_name: "\2"', text_without_long_literals(file))
    return build(model_def.stored_graphs(_parse_text(text, "Model")), request)


def read_onnx_dump(file: ModelFile, request: Request) -> Graph:
    """Read a `ge_onnx` dump."""
    text = text_without_long_literals(file)
    return build(onnx_dump.stored_graphs(_parse_text(text, "OnnxModel")), request)


def _read_binary(file: ModelFile, request: Request, start: int, end: int) -> Graph:
    model = parse_without_weights(_message("Model"), file.data, {"Tensor": ["data"]}, start, end)
    return build(model_def.stored_graphs(model), request)


def _parse_text(text: str, message: str) -> Any:
    return parse_text_message(text, _message(message)())


def _message(name: str) -> Any:
    return message_class("exporter.readers.ge", f"tbexport.ge.{name}")
