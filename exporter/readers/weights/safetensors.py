"""Safetensors files, alone or as the shards of a folder."""

from __future__ import annotations

import json
import re
from typing import Any

from exporter import limits
from exporter.errors import MalformedError, UsageError
from exporter.ir.weights import Weights
from exporter.readers.toolkit import ModelFile, checked, member, members
from exporter.readers.toolkit.nesting import limited_nesting

_START = re.compile(rb'.{4}\0{4}\s*\{\s*["}]', re.DOTALL)
_DTYPES = {"F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn"}
_DTYPES |= {"F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu"}
_FAMILIES = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}


def is_safetensors(file: ModelFile) -> bool:
    """Tell a file that starts with the length of a JSON header."""
    return bool(_START.match(file.data[:64]))


def shards(file: ModelFile) -> list[ModelFile]:
    """Return the safetensors files that a path stands for, which may be none."""
    if not file.is_dir:
        return [file] if is_safetensors(file) else []
    entries = file.children()
    indexes = [
        each for name, each in entries.items() if name.lower().endswith("tensors.index.json")
    ]
    if len(indexes) != 1:
        return [each for each in entries.values() if is_safetensors(each)]
    try:
        listed = member(_parsed(indexes[0].text()), "weight_map", dict).values()
    except MalformedError as error:
        raise indexes[0].damaged("an index of shards", error) from error
    names = sorted(set(map(str, listed)))
    if absent := [name for name in names if name not in entries]:
        raise UsageError(f"{file} lacks the shard {absent[0]!r}. Download the rest of it.")
    return [entries[name] for name in names]


def read_shards(files: list[ModelFile]) -> Weights:
    """Return the tensors of all files together."""
    weights: Weights = {}
    for file in files:
        try:
            found = _read(file)
        except MalformedError as error:
            raise file.damaged("a safetensors file", error) from error
        if repeated := found.keys() & weights.keys():
            raise UsageError(
                f"{file} and another file beside it both hold {min(repeated)!r}. Pass one of them."
            )
        weights |= found
    return weights


def _read(file: ModelFile) -> Weights:
    from exporter.readers.toolkit.weight_values import stored_weight

    data = 8 + int.from_bytes(file.data[:8], "little")
    if data > len(file.data):
        raise MalformedError("its header is cut short")
    limits.UNPACKED_BYTES.check(data, str(file))
    weights = {}
    for name, entry in _parsed(file.data[8:data]).items():
        if name != "__metadata__":
            offsets = members(checked(entry, dict, repr(name)), "data_offsets", int)
            if len(offsets) != 2:
                raise MalformedError(f"{name!r} has no start and end")
            dtype, shape = _dtype(member(entry, "dtype", str)), tuple(members(entry, "shape", int))
            weights[name] = stored_weight(
                file, data + offsets[0], offsets[1] - offsets[0], dtype, shape
            )
    return weights


def _parsed(text: str | bytes) -> dict[str, Any]:
    try:
        with limited_nesting():
            return checked(json.loads(text), dict, "its header")
    except ValueError as error:
        raise MalformedError(str(error)) from error


def _dtype(code: str) -> str:
    family = re.split(r"\d", code)[0]
    spelled = (
        _FAMILIES[family] + code[len(family) :].lower() if family in _FAMILIES else code.lower()
    )
    return _DTYPES.get(code, spelled)
