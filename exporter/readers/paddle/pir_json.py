"""Decodes a PIR program's JSON, whose keys and names are abbreviated."""

from __future__ import annotations

import json
from typing import Any

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Attr, DTypeAttr, Tensor
from exporter.ir.tensors import shape_of
from exporter.readers.paddle.pir import Block, Op, Result
from exporter.readers.toolkit.nesting import limited_nesting
from exporter.readers.toolkit.parsed import checked, member, members

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
_DTYPES = {
    **{f"t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"t_ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "t_c64": "complex64",
    "t_c128": "complex128",
    "t_bf16": "bfloat16",
    "t_f8e4m3fn": "float8_e4m3fn",
    "t_f8e5m2": "float8_e5m2",
    "t_dtensor_array": "tensor_array",
}
_TENSOR_TYPES = ("t_dtensor", "t_selected_rows", "t_sparse_coo_tensor", "t_sparse_csr_tensor")
_PARAMETER_ATTRS = ("is_distributed", "is_parameter", "need_clip")
_PARAMETER_RESULT_ATTRS = ("persistable", "stop_gradient", "trainable")
_LARGEST_INTEGER = (1 << 63) - 1

_Record = dict[str, Any]


def main_block(text: str) -> Block:
    """Parse a program. Raises `MalformedError`."""
    with limited_nesting():
        try:
            document = json.loads(text)
        except ValueError as error:
            raise MalformedError(error) from error
        blocks = _blocks(member(checked(document, dict, "its JSON"), "program", dict))
        if not blocks:
            raise MalformedError("the program has no block")
        return _block(blocks[0], depth=0)


def _blocks(owner: _Record) -> list[_Record]:
    regions = members(owner, "regions", dict)
    return [block for region in regions for block in members(region, "blocks", dict)]


def _records(owner: _Record, key: str) -> list[_Record]:
    """Return a list that must be there: taken for empty, it would lose ops or edges."""
    member(owner, key, list)
    return members(owner, key, dict)


def _block(block: _Record, depth: int) -> Block:
    limits.NESTING.check(depth)
    ops = _records(block, "ops")
    limits.NODES.check(len(ops))
    arguments = [_result(each, id_key="#") for each in _records(block, "args")]
    return Block([_op(op, depth) for op in ops], arguments)


def _op(op: _Record, depth: int) -> Op:
    if member(op, "#", str) == "p":
        return _parameter(op)
    dialect, _, name = op["#"].partition(".")
    attrs = *_records(op, "A"), *members(op, "OA", dict)
    return Op(
        f"{_DIALECTS.get(dialect, dialect)}.{name}",
        [_integer(each.get("%")) or None for each in _records(op, "I")],
        list(map(_result, _records(op, "O"))),
        {member(each, "N", str): _attr(member(each, "AT", dict)) for each in attrs},
        [_block(block, depth + 1) for block in _blocks(op)],
    )


def _parameter(op: _Record) -> Op:
    """Decode the one op that has a form of its own."""
    own = member(op, "A", list)
    if len(own) <= len(_PARAMETER_ATTRS):
        raise MalformedError("a parameter has no name")
    flags = [
        *zip(_PARAMETER_ATTRS, own, strict=False),
        *zip(_PARAMETER_RESULT_ATTRS, member(op, "OA", list, []), strict=False),
    ]
    attrs: dict[str, Attr] = {key: (bool(flag),) for key, flag in flags}
    attrs["parameter_name"] = str(own[len(_PARAMETER_ATTRS)])
    return Op("builtin.parameter", [], [_result(member(op, "O", dict))], attrs)


def _result(result: _Record, id_key: str = "%") -> Result:
    return Result(_integer(result.get(id_key)), _tensors(member(result, "TT", dict)))


def _tensors(stored: _Record) -> list[Tensor]:
    kind = _kind(stored)
    if kind == "NULL":
        return []
    if kind == "t_vec":
        return [tensor for each in _records(stored, "D") for tensor in _tensors(each)]
    if kind not in _TENSOR_TYPES:
        return [Tensor(_dtype(stored), None)]
    match stored.get("D"):
        case [dict(element), list(dims), *_]:
            return [Tensor(_dtype(element), shape_of(map(_integer, dims)))]
    raise MalformedError("a tensor's type lacks its dtype or its shape")


def _dtype(stored: _Record) -> str:
    return _DTYPES.get(_kind(stored), _kind(stored).removeprefix("t_"))


def _kind(stored: _Record) -> str:
    return member(stored, "#", str).rpartition(".")[2]


def _integer(number: object) -> int:
    if type(number) is not int or abs(number) > _LARGEST_INTEGER:
        raise MalformedError(f"{repr(number)[:40]} is not an id or a size")
    return number


def _attr(stored: _Record) -> Attr:
    if "VD" in stored:
        try:
            return float(str(stored["VD"]))
        except ValueError as error:
            raise MalformedError("an attribute that should be NaN or infinite is not") from error
    match _kind(stored), stored.get("D"):
        case "a_array", _:
            return tuple(map(_attr, _records(stored, "D")))
        case "a_dtype", name:
            return DTypeAttr(str(name))
        case "a_scalar", [_, *parts]:  # Its dtype, then its value.
            return _plain(parts[0] if len(parts) == 1 else parts)
    return _plain(stored.get("D"))


def _plain(data: Any) -> Attr:
    if isinstance(data, list):
        return tuple(map(_plain, data))
    if isinstance(data, int) and abs(data) > 2 * _LARGEST_INTEGER + 1:
        return str(data)
    return data if isinstance(data, int | float | str) else json.dumps(data, sort_keys=True)
