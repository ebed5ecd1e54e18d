"""TensorFlow Lite (LiteRT) files."""

from __future__ import annotations

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import FileReader, lazy


def _recognises(file: ModelFile) -> bool:
    return file.data[4:8] == b"TFL3"


READERS = (
    FileReader(
        format="tflite",
        description="a TFLite model",
        add_work=lazy(f"{__name__}.ops:TABLE.add_work"),
        recognises=_recognises,
        read=lazy(f"{__name__}.graphs:read"),
        weights=lazy(f"{__name__}.weight_values:of_file"),
        extensions=(".tflite", ".lite"),
        options=("signature", "values"),
    ),
)
