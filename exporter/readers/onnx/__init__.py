"""ONNX models: binary files, the three text forms, `ModelProto` objects, and `.ort` files."""

from exporter.readers.onnx import recognition
from exporter.readers.toolkit.flatbuffer import has_identifier
from exporter.readers.toolkit.reader import FileReader, ObjectReader, lazy

_add_work = lazy(f"{__name__}.ops:add_work")
_rerunning = lazy(f"{__name__}.reruns:rerunning")

READERS = (
    FileReader(
        format="onnx",
        add_work=_add_work,
        recognises=recognition.is_model_file,
        read=lazy("exporter.readers.onnx.files:read_file"),
        weights=lazy("exporter.readers.onnx.weight_values:of_file"),
        rerunning=_rerunning,
        description="an ONNX model",
        takes_inputs=True,
        extensions=(".onnx", ".onnxtxt", ".onnxtext", ".onnxjson"),
        options=("profile", "values"),
    ),
    FileReader(
        format="ort",
        add_work=_add_work,
        recognises=lambda file: has_identifier(file.data, b"ORTM"),
        read=lazy("exporter.readers.onnx.ort:read_file"),
        description="an ONNX Runtime model",
        takes_inputs=True,
        extensions=(".ort",),
    ),
    ObjectReader(
        format="onnx",
        add_work=_add_work,
        recognises=recognition.is_model_proto,
        read=lazy("exporter.readers.onnx.model:read_model"),
        weights=lazy("exporter.readers.onnx.weight_values:of_model"),
        rerunning=_rerunning,
        options=("profile", "values"),
    ),
)
