"""ONNX models: binary files, the three text forms, and `ModelProto` objects."""

from exporter.readers.onnx import recognition
from exporter.readers.toolkit.reader import FileReader, ObjectReader, lazy

_add_work = lazy(f"{__name__}.work:add_work")

READERS = (
    FileReader(
        format="onnx",
        add_work=_add_work,
        recognises=recognition.is_model_file,
        read=lazy("exporter.readers.onnx.files:read_file"),
        weights=lazy("exporter.readers.onnx.weight_values:of_file"),
        extensions=(".onnx", ".onnxtxt", ".onnxtext", ".onnxjson"),
        options=("profile",),
    ),
    ObjectReader(
        format="onnx",
        add_work=_add_work,
        recognises=recognition.is_model_proto,
        read=lazy("exporter.readers.onnx.model:read_model"),
        weights=lazy("exporter.readers.onnx.weight_values:of_model"),
        options=("profile",),
    ),
)
