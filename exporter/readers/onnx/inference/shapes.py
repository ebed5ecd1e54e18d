"""Shape rules for the standard ops where ONNX's own lose symbols, or know nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx import TensorProto

from exporter.ir import Dim, Shape
from exporter.readers.onnx import dims
from exporter.readers.onnx.facts import Fact
from exporter.readers.onnx.inference.op import Op

_ARITHMETIC = "Add Sub Mul Div Pow Mod Max Min Sum Mean"
_COMPARISONS = "Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor"
_SAME_AS_INPUT = """Relu LeakyRelu PRelu Elu Selu Sigmoid HardSigmoid Tanh Abs Neg Exp Log Sqrt
    Reciprocal Ceil Floor Clip InstanceNormalization GroupNormalization MeanVarianceNormalization"""
_GEMM_OF_ANY_RANK = 29
_TO_THE_END = (1 << 31) - 1
"""A slice that ends here or later is taken to run to the end of a symbolic axis."""


def infer(op: Op) -> list[Fact] | None:
    """Return facts for an op's outputs, or `None` to leave it to ONNX."""
    if op.type == "Attention":
        return _attention(op)
    rule = _RULES.get(op.type)
    fact = rule(op) if rule else None
    if fact is None:
        return None
    return [fact if len(fact.shape or ()) <= dims.LARGEST_RANK else Fact(fact.dtype)]


def slices(op: Op, rank: int) -> dict[int, tuple[Any, Any, Any]] | None:
    """Return the start, end and step on each axis of a `Slice`, if the axes are known."""
    starts, ends = op.listed(1, "starts"), op.listed(2, "ends")
    if op.has(3) or "axes" in op.attributes:
        axes = op.listed(3, "axes")
    else:
        axes = None if starts is None else tuple(range(len(starts)))
    if axes is None or not all(isinstance(axis, int) for axis in axes):
        return None
    unknown = (None,) * len(axes)
    steps = op.listed(4) if op.has(4) else (1,) * len(axes)
    bounds = zip(starts or unknown, ends or unknown, steps or unknown, strict=True)
    return dict(zip((range(rank)[axis] for axis in axes), bounds, strict=True))


def positions(length: int, start: int, end: int, step: int) -> range:
    """Return the indices that a slice takes. Unlike Python, ONNX clamps a start to the axis."""
    return range(length)[max(start, -length) : end : step]


def _same_as_input(op: Op) -> Fact:
    return op.operand(0).type_only()


def _arithmetic(op: Op) -> Fact:
    operands = [op.operand(index) for index in range(len(op.operands))]
    alike = operands[:1] if op.type == "Pow" else operands
    dtype = max(each.dtype for each in alike)
    if op.version < 7:  # The second operand was broadcast to the first.
        return Fact(dtype, operands[0].shape)
    return Fact(dtype, dims.broadcast(each.shape for each in operands))


def _comparison(op: Op) -> Fact:
    return Fact(TensorProto.BOOL, _arithmetic(op).shape)


def _where(op: Op) -> Fact:
    return Fact(op.operand(1).dtype or op.operand(2).dtype, _arithmetic(op).shape)


def _sizes(elements: tuple[Any, ...] | None) -> Shape:
    return None if elements is None else tuple(map(dims.size, elements))


def _reshape(op: Op) -> Fact:
    data, target = op.operand(0), op.listed(1, "shape")
    if target is None:
        return Fact(data.dtype)
    shape = list(map(dims.size, target))
    if not op.setting("allowzero"):
        for axis, size in enumerate(target):
            if size == 0:
                shape[axis] = None if data.shape is None else data.shape[axis]
    if shape.count(None) == 1 and data.shape is not None:
        others = [size for size in shape if size is not None]
        shape[shape.index(None)] = dims.quotient(data.shape, others)
    return Fact(data.dtype, tuple(shape))


def _flatten(op: Op) -> Fact:
    data, axis = op.operand(0), op.setting("axis", 1)
    if data.shape is None:
        return Fact(data.dtype, (None, None))
    return Fact(data.dtype, (dims.quotient(data.shape[:axis]), dims.quotient(data.shape[axis:])))


def _expand(op: Op) -> Fact:
    data = op.operand(0)
    return Fact(data.dtype, dims.broadcast([data.shape, _sizes(op.listed(1))]))


def _constant_of_shape(op: Op) -> Fact:
    value = op.setting("value")
    return Fact(TensorProto.FLOAT if value is None else value.data_type, _sizes(op.listed(0)))


def _tile(op: Op) -> Fact | None:
    data, repeats = op.operand(0), _sizes(op.listed(1))
    if data.shape is None or repeats is None or op.version < 6:
        return None
    return Fact(data.dtype, tuple(map(dims.quotient, zip(data.shape, repeats, strict=True))))


def _range(op: Op) -> Fact | None:
    operands = [op.operand(index) for index in range(3)]
    dtype = max(each.dtype for each in operands)
    match [each.values for each in operands]:
        case [(0,), (str(symbol),), (1,)]:
            return Fact(dtype, (symbol,))
        case [(int(start),), (int(end),), (int(step),)]:
            return Fact(dtype, (len(range(start, end, step)),))
    # ONNX insists on scalars, but runtimes also take vectors of one element.
    return None if all(each.shape == () for each in operands) else Fact(dtype, (None,))


def _resize(op: Op) -> Fact | None:
    sizes = _sizes(op.listed(3))
    stretches = op.setting("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    if sizes and stretches and "axes" not in op.attributes:
        return Fact(op.operand(0).dtype, sizes)
    return None


def _slice(op: Op) -> Fact:
    data = op.operand(0)
    if data.shape is None:
        return Fact(data.dtype)
    bounds = slices(op, len(data.shape))
    if bounds is None:
        return Fact(data.dtype, (None,) * len(data.shape))
    shape = (
        _sliced(size, *bounds[axis]) if axis in bounds else size
        for axis, size in enumerate(data.shape)
    )
    return Fact(data.dtype, tuple(shape))


def _sliced(size: Dim, start: Any, end: Any, step: Any) -> Dim:
    match size, start, end, step:
        case int(length), int(), int(), int():
            return len(positions(length, start, end, step))
        case int(length), 0, str(), 1:
            return dims.smaller(end, length)
        case _, 0, int() | str(), 1 if end == size or (isinstance(end, int) and end >= _TO_THE_END):
            return size
    return None


def _gemm(op: Op) -> Fact | None:
    if op.version >= _GEMM_OF_ANY_RANK:
        return None
    first, second = (op.operand(index).shape or (None, None) for index in range(2))
    rows, columns = first[bool(op.setting("transA"))], second[not op.setting("transB")]
    return Fact(op.operand(0).dtype or op.operand(1).dtype, (rows, columns))


def _convolution(op: Op) -> Fact | None:
    """Recover the rank and channels from the weights, after an op that we do not know."""
    weights = op.operand(1)
    if op.operand(0).shape is not None or not weights.shape:
        return None
    return Fact(weights.dtype, (None, weights.shape[0], *(None for _ in weights.shape[2:])))


def _attention(op: Op) -> list[Fact] | None:
    """Work out the sizes here, because ONNX takes a symbolic one for zero."""

    def in_heads(index: int, heads_setting: str) -> tuple[Dim, ...]:
        shape, heads = op.operand(index).shape, dims.size(op.setting(heads_setting))
        if shape is not None and len(shape) == 3:
            return shape[0], heads, shape[1], dims.quotient(shape[2:], [heads])
        return shape or (None,) * 4

    query = op.operand(0)
    if query.shape is None:
        return [Fact(query.dtype)]
    batch, heads, length, _ = in_heads(0, "q_num_heads")
    _, groups, total, key_size = in_heads(1, "kv_num_heads")
    *_, size = in_heads(2, "kv_num_heads")
    if op.has(4):
        past = in_heads(4, "kv_num_heads")[2]
        total = dims.size(past + total) if type(past) is int and type(total) is int else None
    joined = (batch, length, dims.quotient([heads, size]))
    return [
        Fact(query.dtype, joined if len(query.shape) == 3 else (batch, heads, length, size)),
        Fact(query.dtype, (batch, groups, total, key_size)),
        Fact(op.operand(2).dtype, (batch, groups, total, size)),
        Fact(query.dtype, (batch, heads, length, total)),
    ]


def _max_unpool(op: Op) -> Fact | None:
    """Keep indices of unknown rank from ONNX, which reads their second axis regardless."""
    data = op.operand(0)
    if op.has(2):
        return Fact(data.dtype, _sizes(op.listed(2)))
    return Fact(data.dtype) if op.operand(1).shape is None else None


def _squeeze(op: Op) -> Fact | None:
    """Without axes, the rank depends on whether each size that we do not know turns out to be 1."""
    data = op.operand(0)
    is_open = not all(isinstance(dim, int) for dim in data.shape or ())
    return Fact(data.dtype) if is_open and not (op.has(1) or op.setting("axes")) else None


def _stft(op: Op) -> Fact | None:
    """Accept a real signal without its last axis, as PyTorch writes it and runtimes take it."""
    signal = op.operand(0)
    if signal.shape is None or len(signal.shape) != 2:
        return None
    return Fact(signal.dtype, (signal.shape[0], None, None, 2))


_RULES: dict[str, Callable[[Op], Fact | None]] = {
    **dict.fromkeys(_SAME_AS_INPUT.split(), _same_as_input),
    **dict.fromkeys(_ARITHMETIC.split(), _arithmetic),
    **dict.fromkeys(_COMPARISONS.split(), _comparison),
    "ConstantOfShape": _constant_of_shape,
    "Conv": _convolution,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gemm": _gemm,
    "MaxUnpool": _max_unpool,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "STFT": _stft,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Where": _where,
}
