"""Recognises a MindIR file, and parses it."""

from __future__ import annotations

from typing import Any

from exporter.errors import UnsupportedModelError
from exporter.readers.toolkit import wire
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.schemas import message_class

_PRODUCER = b"MindSpore"
_CIPHER_MAGICS = {number.to_bytes(4, "little") for number in (0x7F3A5ED8, 0x7F3A5ED9, 0x7F3A5EDA)}
"""The first bytes of a file exported with `enc_key`, for AES-GCM, AES-CBC and SM4-CBC."""


def recognises(file: ModelFile) -> bool:
    """Say yes to a message that starts with a version in text and MindSpore's name."""
    match wire.leading_fields(file.data, most=2):
        case [wire.Field(1, wire.BYTES), wire.Field(2, wire.BYTES, start, end)]:
            return end - start == len(_PRODUCER) and file.data[start:end] == _PRODUCER
    return _is_encrypted(file)


def parse(file: ModelFile) -> Any:
    """Return the model's message, without large weights. Raises `DecodeError`."""
    if _is_encrypted(file):
        raise UnsupportedModelError(
            f"{file} is an encrypted MindIR model. Export it again without enc_key."
        )
    schema = message_class("exporter.readers.mindir", "tbexport.mindir.Model")
    return wire.parse_without_weights(schema, file.data, {"Tensor": ("raw_data",)})


def _is_encrypted(file: ModelFile) -> bool:
    return file.data[:4] in _CIPHER_MAGICS
