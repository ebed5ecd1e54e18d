"""Follows the elements of small tensors through shape arithmetic, symbols included."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from exporter.ir.tensors import element_count
from exporter.readers.onnx import dims
from exporter.readers.onnx.facts import MOST_VALUES, Fact
from exporter.readers.onnx.inference.op import Op
from exporter.readers.onnx.inference.shapes import positions, slices
from exporter.readers.onnx.protos import tensor_fact

_INTEGER_BITS: dict[int, int] = {TensorProto.INT64: 63, TensorProto.INT32: 31}
_FOLLOWED = (*_INTEGER_BITS, TensorProto.BOOL, TensorProto.FLOAT, TensorProto.DOUBLE)


def with_values(op: Op, facts: list[Fact]) -> list[Fact]:
    """Return the facts of an op's outputs, with their elements where those can be worked out."""
    rule = None if op.domain else _RULES.get(op.type)
    if rule is None or not all(map(_is_followed, facts)):
        return facts
    if op.type not in _FROM_SHAPES and not any(each and each.values for each in op.operands):
        return facts
    with np.errstate(all="ignore"):
        results = rule(op, facts) if op.type == "Split" else [rule(op, facts)]
        return [_filled(fact, result) for fact, result in zip(facts, results, strict=True)]


def _is_followed(fact: Fact) -> bool:
    count = element_count(fact.shape)
    is_small = count is not None and count <= MOST_VALUES
    return is_small and fact.dtype in _FOLLOWED and not fact.containers


def _filled(fact: Fact, result: Any) -> Fact:
    elements = np.asarray(result, object).reshape(fact.shape).ravel()  # type: ignore[arg-type]
    return fact._replace(values=tuple(_stored(each, fact.dtype) for each in elements))


def _stored(element: Any, dtype: int) -> Any:
    """Return an element as a tensor of this dtype would hold it, or `None` if that is unknown."""
    if not isinstance(element, int | float):
        return element if dtype in _INTEGER_BITS else None
    if dtype in _INTEGER_BITS:
        bound = 1 << _INTEGER_BITS[dtype]
        return int(element) if -bound <= element < bound else None
    return helper.tensor_dtype_to_np_dtype(dtype).type(element).item()


def _array(op: Op, index: int = 0) -> Any:
    fact = op.operand(index)
    if not _is_followed(fact):
        raise ValueError("the operand is too large to follow")
    elements = fact.values or (None,) * (element_count(fact.shape) or 0)
    return np.array(elements, object).reshape(fact.shape)


def _arrays(op: Op) -> list[Any]:
    return [_array(op, index) for index in range(len(op.operands))]


def _elementwise(function: Callable[..., Any], op: Op, _: list[Fact]) -> Any:
    if "axis" in op.attributes:
        raise ValueError("the oldest opsets broadcast in another way")
    return np.frompyfunc(function, len(op.operands), 1)(*_arrays(op))


def _on_numbers(function: Callable[..., Any], *elements: Any) -> Any:
    return function(*elements) if all(isinstance(each, int | float) for each in elements) else None


def _add(first: Any, second: Any) -> Any:
    if first == 0 or second == 0:
        return second if first == 0 else first
    return _on_numbers(operator.add, first, second)


def _subtract(first: Any, second: Any) -> Any:
    return first if second == 0 else _on_numbers(operator.sub, first, second)


def _multiply(first: Any, second: Any) -> Any:
    if isinstance(first, str) or isinstance(second, str):
        return dims.quotient([dims.size(first), dims.size(second)])
    return _on_numbers(operator.mul, first, second)


def _divide(first: Any, second: Any) -> Any:
    if isinstance(first, int) and isinstance(second, int):
        return abs(first) // abs(second) * (1 if (first < 0) == (second < 0) else -1)
    if isinstance(first, str):
        return dims.quotient([first], [dims.size(second)])
    return _on_numbers(operator.truediv, first, second)


def _remainder(first: Any, second: Any) -> Any:
    """Both of ONNX's conventions agree on positive numbers."""
    return first % second if first >= 0 and second > 0 else None


def _equal(first: Any, second: Any) -> bool | None:
    if isinstance(first, str) or isinstance(second, str):
        is_negative = any(isinstance(each, int) and each < 0 for each in (first, second))
        return first == second or (False if is_negative else None)
    return _on_numbers(operator.eq, first, second)  # type: ignore[no-any-return]


def _choose(condition: bool | None, first: Any, second: Any) -> Any:
    if condition is None:
        return first if first == second else None
    return first if condition else second


def _shape(op: Op, _: list[Fact]) -> Any:
    return op.operand(0).shape[op.setting("start") : op.setting("end")]  # type: ignore[index]


def _slice(op: Op, _: list[Fact]) -> Any:
    array = _array(op)
    for axis, bounds in slices(op, array.ndim).items():  # type: ignore[union-attr]
        array = array.take(np.array(positions(array.shape[axis], *bounds), int), axis)
    return array


def _split(op: Op, facts: list[Fact]) -> Any:
    axis = op.setting("axis", 0)
    ends = np.cumsum([(fact.shape or ())[axis] for fact in facts])
    return np.split(_array(op), ends[:-1], axis)


def _gather(op: Op, _: list[Fact]) -> Any:
    indices = np.array([operator.index(each) for each in _array(op, 1).flat], int)
    return _array(op).take(indices, op.setting("axis", 0))


def _constant_of_shape(op: Op, facts: list[Fact]) -> Any:
    value = op.setting("value")
    (element,) = (0,) if value is None else tensor_fact(value).values or ()
    return [element] * (element_count(facts[0].shape) or 0)


def _range(op: Op, facts: list[Fact]) -> Any:
    bounds = range(*(each.item() for each in _arrays(op)))
    return list(bounds[: MOST_VALUES + 1])


_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "And": operator.and_,
    "Ceil": math.ceil,
    "Floor": math.floor,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Max": max,
    "Min": min,
    "Mod": _remainder,
    "Neg": operator.neg,
    "Not": operator.not_,
    "Or": operator.or_,
}
_ON_SYMBOLS: dict[str, Callable[..., Any]] = {
    "Add": _add,
    "Div": _divide,
    "Equal": _equal,
    "Mul": _multiply,
    "Sub": _subtract,
    "Where": _choose,
}
_SAME_ELEMENTS = ("Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_FROM_SHAPES = ("Shape", "Size")

_RULES: dict[str, Callable[[Op, list[Fact]], Any]] = {
    **{name: partial(_elementwise, partial(_on_numbers, f)) for name, f in _ON_NUMBERS.items()},
    **{name: partial(_elementwise, function) for name, function in _ON_SYMBOLS.items()},
    **dict.fromkeys(_SAME_ELEMENTS, lambda op, _: _array(op)),
    "Concat": lambda op, _: np.concatenate(_arrays(op), op.setting("axis", 1)),
    "ConstantOfShape": _constant_of_shape,
    "Expand": lambda op, facts: np.broadcast_to(_array(op), facts[0].shape),  # type: ignore[arg-type]
    "Gather": _gather,
    "Range": _range,
    "ReduceProd": lambda op, _: reduce(_multiply, _array(op).flat, 1),
    "Shape": _shape,
    "Size": lambda op, _: dims.quotient(op.operand(0).shape),  # type: ignore[arg-type]
    "Slice": _slice,
    "Split": _split,
    "Transpose": lambda op, _: _array(op).transpose(op.setting("perm")),
}
