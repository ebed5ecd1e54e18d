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


def main_block(text: str) -> Block:
    """Parse a program. Raises `MalformedError`."""
    try:
        with limited_nesting():
            return _block(json.loads(text)["program"]["regions"][0]["blocks"][0], depth=0)
    except ValueError as error:
        raise MalformedError(error) from error
    except (LookupError, TypeError, AttributeError) as error:
        raise MalformedError(f"its JSON is not laid out as a program's: {error!r}") from error


def _block(block: Any, depth: int) -> Block:
    limits.NESTING.check(depth)
    limits.NODES.check(len(block["ops"]))
    arguments = [Result(_integer(each["#"]), _tensors(each["TT"])) for each in block["args"]]
    return Block([_op(op, depth) for op in block["ops"]], arguments)


def _op(op: Any, depth: int) -> Op:
    if op["#"] == "p":
        return _parameter(op)
    dialect, _, name = op["#"].partition(".")
    return Op(
        f"{_DIALECTS.get(dialect, dialect)}.{name}",
        [_integer(each["%"]) or None for each in op["I"]],
        list(map(_result, op["O"])),
        {str(each["N"]): _attr(each["AT"]) for each in (*op["A"], *op.get("OA", ()))},
        [_block(block, depth + 1) for each in op.get("regions", ()) for block in each["blocks"]],
    )


def _parameter(op: Any) -> Op:
    """Decode the one op that has a form of its own."""
    flags = [
        *zip(_PARAMETER_ATTRS, op["A"], strict=False),
        *zip(_PARAMETER_RESULT_ATTRS, op.get("OA", ()), strict=False),
    ]
    attrs: dict[str, Attr] = {key: (bool(flag),) for key, flag in flags}
    attrs["parameter_name"] = str(op["A"][len(_PARAMETER_ATTRS)])
    return Op("builtin.parameter", [], [_result(op["O"])], attrs)


def _result(result: Any) -> Result:
    return Result(_integer(result["%"]), _tensors(result["TT"]))


def _tensors(stored: Any) -> list[Tensor]:
    kind = _kind(stored)
    if kind == "NULL":
        return []
    if kind == "t_vec":
        return [tensor for each in stored["D"] for tensor in _tensors(each)]
    if kind in _TENSOR_TYPES:
        element, dims = stored["D"][:2]
        return [Tensor(_dtype(element), shape_of(map(_integer, dims)))]
    return [Tensor(_dtype(stored), None)]


def _dtype(stored: Any) -> str:
    return _DTYPES.get(_kind(stored), _kind(stored).removeprefix("t_"))


def _kind(stored: Any) -> str:
    return str(stored["#"].rpartition(".")[2])


def _integer(number: Any) -> int:
    if type(number) is not int or abs(number) > _LARGEST_INTEGER:
        raise ValueError(f"{number!r} is not an id or a size")
    return number


def _attr(stored: Any) -> Attr:
    if "VD" in stored:
        return float(str(stored["VD"]))
    data = stored.get("D")
    match _kind(stored):
        case "a_array":
            return tuple(map(_attr, data))
        case "a_dtype":
            return DTypeAttr(str(data))
        case "a_scalar":  # Its dtype, then its value.
            return _plain(data[1] if len(data) == 2 else data[1:])
    return _plain(data)


def _plain(data: Any) -> Attr:
    if isinstance(data, list):
        return tuple(map(_plain, data))
    if isinstance(data, int) and abs(data) > 2 * _LARGEST_INTEGER + 1:
        return str(data)
    return data if isinstance(data, int | float | str) else json.dumps(data, sort_keys=True)
