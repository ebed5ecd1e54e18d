"""The output shapes of common operations: those of `keras.ops`, and TensorFlow's in Keras 2."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from exporter.ir import Tensor
from exporter.readers.keras.files.config import Sizes
from exporter.readers.keras.files.geometry import (
    Config,
    broadcast,
    concatenated,
    per_axis,
    reshaped,
    rule_for,
)


def operation_shape(function: str, config: Config, inputs: Sequence[Any]) -> Sizes:
    """Return the shape of the one output of `Mean`, `math.reduce_mean` and the like."""
    name = function.rpartition(".")[2].replace("_", "").lower().removesuffix("v2")
    rule = rule_for(name, _RULES)
    if rule is None:
        raise LookupError(function)
    return rule(config, inputs)


def _setting(config: Config, *names: str) -> Any:
    """Return a setting by any of its names. `TensorFlowOpLayer` has it as a second operand."""
    for name in names:
        if name in config:
            return config[name]
    operand: Tensor = config["x2"]
    return list(operand.values or ())[slice(None) if operand.shape else 0]


def _transpose(config: Config, inputs: Sequence[Any]) -> Sizes:
    axes = _setting(config, "axes", "perm")
    return tuple(inputs[0][axis] for axis in axes) if axes else tuple(inputs[0][::-1])


def _reduce(config: Config, inputs: Sequence[Any]) -> Sizes:
    shape, axis = inputs[0], _setting(config, "axis")
    axes = range(len(shape)) if axis is None else [each % len(shape) for each in per_axis(axis, 1)]
    stored = config.get("node_def", {}).get("attr", {}).get("keep_dims", {}).get("b")
    kept = [1] if config.get("keepdims") or stored else []
    return tuple(new for at, size in enumerate(shape) for new in (kept if at in axes else [size]))


def _expand(config: Config, inputs: Sequence[Any]) -> Sizes:
    axis = _setting(config, "axis") % (len(inputs[0]) + 1)
    return (*inputs[0][:axis], 1, *inputs[0][axis:])


def _matmul(config: Config, inputs: Sequence[Any]) -> Sizes:
    (*left, rows, _), (*right, _, columns) = inputs
    if "node_def" in config or any(config.get(key) for key in _MATMUL_FLAGS):
        raise LookupError("transposed operands")
    return (*broadcast([tuple(left), tuple(right)]), rows, columns)


def _position(config: Config, inputs: Sequence[Any]) -> Sizes:
    if config.get("axis", 0) is None and "function" in config:
        raise LookupError("TensorFlow's default is the first axis")
    return _reduce(config, inputs)


def _squeeze(config: Config, inputs: Sequence[Any]) -> Sizes:
    if config["axis"] is None:
        return tuple(size for size in inputs[0] if int(size) != 1)
    return _reduce({"axis": config["axis"]}, inputs)


def _get_item(config: Config, inputs: Sequence[Any]) -> Sizes:
    (shape,), keys = inputs, per_axis(config["key"], 1)
    if isinstance(config["key"], list) and all(isinstance(key, int) for key in keys):
        raise LookupError("a list of positions is stored like one position on each axis")
    at = keys.index(...) if ... in keys else len(keys)
    taken = sum(key is not None and key is not ... for key in keys)
    keys[at : at + 1] = [slice(None)] * (len(shape) - taken)
    remaining, result = list(shape), list[int | None]()
    for key in keys:
        size = 1 if key is None else remaining.pop(0)
        if key is None or isinstance(key, slice):
            result.append(None if size is None else len(range(size)[key or slice(None)]))
        elif type(key) is not int:
            raise LookupError("an array of positions")
    return tuple(result)


def _einsum(config: Config, inputs: Sequence[Any]) -> Sizes:
    equation = re.sub(r"\s", "", config["subscripts"]).replace("...", ".")
    sources, arrow, target = equation.partition("->")
    if not arrow:
        once = sorted(x for x, count in Counter(sources).items() if count == 1 and x.isalpha())
        target = "." * ("." in sources) + "".join(once)
    axes: dict[str, Sizes] = {}
    for letters, shape in zip(sources.split(","), inputs, strict=True):
        start = 0
        for letter in letters:
            end = start + (len(shape) - len(letters) + 1 if letter == "." else 1)
            axes[letter], start = broadcast([axes.get(letter, ()), shape[start:end]]), end
    return tuple(size for letter in target for size in axes[letter])


_MATMUL_FLAGS = ("transpose_a", "transpose_b", "adjoint_a", "adjoint_b")
_RULES: dict[str, Callable[[Config, Sequence[Any]], Sizes]] = {
    r"add|sub(tract)?|mul(tiply)?|(true|real|floor)?div(ide)?|pow(er)?|m(ax|in)imum|(not)?equal"
    r"|(less|greater)(equal)?|logical(and|or)|squareddifference": lambda _, x: broadcast(x),
    r"abs(olute)?|neg(ative)?|exp|log|r?sqrt|square|sin|cos|tanh|erf|(hard)?sigmoid|relu6?"
    r"|(leakyr|g|s)?elu|silu|swish|(log)?softmax|softplus|clip(byvalue)?|cast|identity"
    r"|stopgradient|l2normalize": lambda _, x: tuple(x[0]),
    r"transpose": _transpose,
    r"reshape": lambda c, x: reshaped(x[0], _setting(c, "newshape", "shape")),
    r"(reduce)?(mean|sum|max|min|prod)": _reduce,
    r"expanddims": _expand,
    r"concat(enate)?": lambda c, x: concatenated(x, c["axis"]),
    r"matmul": _matmul,
    r"argm(ax|in)": _position,
    r"squeeze": _squeeze,
    r"getitem": _get_item,
    r"einsum": _einsum,
}
