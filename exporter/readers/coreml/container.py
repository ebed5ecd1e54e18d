"""Recognises a model, and finds the one in a package."""

from __future__ import annotations

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.wire import BYTES, VARINT, leading_fields

_HEADER = {(1, VARINT), (2, BYTES), (10, VARINT)}
"""The version, the description, and whether the model can be trained further."""
_KINDS = range(200, 3001)


def recognises(file: ModelFile) -> bool:
    """Tell a message that has a version, a description and one kind of model, and no more."""
    found = model_file(file)
    if found is not file:
        return True
    fields = {(each.number, each.wire_type) for each in leading_fields(file.data)}
    kinds = [number in _KINDS and wire_type == BYTES for number, wire_type in fields - _HEADER]
    return kinds == [True] and fields >= {(1, VARINT), (2, BYTES)}


def model_file(file: ModelFile) -> ModelFile:
    """Return the model in a package. Anything else is returned as it is."""
    entries = file.children()
    for folder in ("Data", "com.apple.CoreML"):
        entries = entries[folder].children() if folder in entries else {}
    return next((each for name, each in entries.items() if name.lower().endswith(".mlmodel")), file)
