"""TensorFlow Lite (LiteRT) files."""

from __future__ import annotations

from exporter.readers.support.files import ModelFile
from exporter.readers.support.reader import FileReader, lazy


def _recognises(file: ModelFile) -> bool:
    return file.data[4:8] == b"TFL3"


READERS = (
    FileReader(
        format="tflite",
        recognises=_recognises,
        read=lazy(f"{__name__}.graphs:read"),
        extensions=(".tflite", ".lite"),
        options=("signature",),
    ),
)
