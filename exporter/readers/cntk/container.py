"""Recognises CNTK's files, and finds the dictionary in one."""

from __future__ import annotations

from typing import Any

from exporter.errors import UnsupportedModelError
from exporter.readers.toolkit import wire
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.schemas import message_class

_V1_MAGIC = "BCN\0".encode("utf-16-le")
_LARGE_MAGIC = b"ktnc"
"""Starts a model of over 2 GB. The dictionary's length follows, then it, then the weights."""

_MODEL_KEYS = {b"version", b"type", b"root", b"uid", b"name", b"inputs", b"primitive_functions"}
_TRAINER_KEYS = {b"Version", b"Learners", b"ExternalState", b"DistributedState"}
_PAYLOADS = {"Array": ("floats", "doubles", "bytes", "integers")}


def recognises(file: ModelFile) -> bool:
    """Say yes to models, and to the other CNTK files that `dictionary` refuses by name."""
    if _is_v1(file):
        return True
    match wire.leading_fields(file.data, *_extent(file), most=2):
        case [wire.Field(1, wire.VARINT), wire.Field(2, wire.BYTES, start, end)]:
            match wire.leading_fields(file.data, start, end, most=2):
                case [wire.Field(1, wire.BYTES, start, end), wire.Field(2, wire.BYTES)]:
                    return file.data[start : min(end, start + 32)] in _MODEL_KEYS | _TRAINER_KEYS
    return False


def dictionary(file: ModelFile) -> Any:
    """Return a model's top dictionary, without large weights. Raises `DecodeError`."""
    if _is_v1(file):
        raise UnsupportedModelError(
            f"{file} is a CNTK v1 model. Convert it with CNTK 2, and pass the new file: "
            'cntk.load_model(path).save("converted.model").'
        )
    schema = message_class("exporter.readers.cntk", "tbexport.cntk.Dictionary")
    top = wire.parse_without_weights(schema, file.data, _PAYLOADS, *_extent(file))
    if "Learners" in top.entries:
        raise UnsupportedModelError(
            f"{file} is a CNTK trainer checkpoint, which holds no graph. "
            "Pass the model saved beside it, which has the same name without .ckp."
        )
    return top


def _is_v1(file: ModelFile) -> bool:
    return file.data[: len(_V1_MAGIC)] == _V1_MAGIC


def _extent(file: ModelFile) -> tuple[int, int]:
    if file.data[:4] == _LARGE_MAGIC:
        return 8, 8 + int.from_bytes(file.data[4:8], "little")
    return 0, len(file.data)
