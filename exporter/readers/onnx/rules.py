"""The shapes and settings of ops that only ONNX and onnxruntime have, or spell in their own way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from exporter.ir import Dim, Shape, Tensor, dims
from exporter.ir.tensors import element_count
from exporter.ir.work import Formula
from exporter.ops import Gather, Op, attr, operand
from exporter.ops.elements import single
from exporter.ops.elementwise import broadcast
from exporter.ops.op import Operand, Sizes, known

_BYTE = 8


def as_matrix(op: Op) -> list[Shape]:
    """Merge the axes before `axis`, and those from it on."""
    shape, axis = op.tensor(0).shape, op.whole(attr("axis", 1))
    if shape is None:
        return [(None, None)]
    return [(dims.multiply(*shape[:axis]), dims.multiply(*shape[axis:]))]


def broadcast_of(*operands: int) -> Callable[[Op], list[Shape]]:
    """Return the rule for an elementwise op whose other operands are a quantiser's."""
    return lambda op: [broadcast(map(op.shape, operands))]


def filled_dtype(op: Op) -> str | None:
    """Return the dtype of `ConstantOfShape`."""
    value = op.node.attrs.get("value")
    return value.dtype if isinstance(value, Tensor) else "float32"


def depth(op: Op) -> Dim:
    """Return the depth of `OneHot`, which may be given as a float."""
    (count,) = op.values(1)
    return int(count) if isinstance(count, float) else op.size([count])


def resized_axes(op: Op) -> Sequence[int]:
    """Return the axes that a `Resize` lists, or else all."""
    return op.wholes(attr("axes", range(len(op.shape(0)))))


def resize_scales(op: Op) -> tuple[Any, ...]:
    """Return the scales, which came second before there was a region of interest."""
    return op.values(1 if len(op.node.inputs) == 2 else 2)


def upsample_scales(op: Op) -> Any:
    """Return the scales in any of their three forms."""
    if "height_scale" in op.node.attrs:
        return 1, 1, op.node.attrs["height_scale"], op.node.attrs["width_scale"]
    return op.get(attr("scales", operand(1)))


def resized_sizes(op: Op) -> Sizes:
    """Return the sizes that a `Resize` is told, after any fitting to the data's aspect ratio."""
    sizes = op.sizes(operand(3, ()))
    policy = op.text(attr("keep_aspect_ratio_policy", "stretch"))
    if policy == "stretch" or not sizes:
        return sizes
    old = [op.shape(0)[axis] for axis in resized_axes(op)]
    if element_count((*old, *sizes)) is None:
        return (None,) * len(sizes)
    pairs = zip(op.wholes(sizes), op.wholes(old), strict=True)
    scale = {"not_larger": min, "not_smaller": max}[policy](single(a / b) for a, b in pairs)
    return tuple(math.floor(single(scale * size) + 0.5) for size in op.wholes(old))


def reordered(op: Op) -> list[Shape]:
    """Move to or from blocks of channels, whose size depends on the processor."""
    is_last, channels = op.flag(attr("channels_last", 0)), op.get(attr("channels", None))
    batch, *others = op.shape(0)
    if channels is None:
        return [(batch, None, *(others[:-1] if is_last else others[1:]))]
    return [op.sizes((batch, *others[1:], channels) if is_last else (batch, channels, *others[1:]))]


def spectrogram(op: Op) -> list[Shape]:
    """Accept a real signal without its last axis, as PyTorch writes it and runtimes take it."""
    return [(op.shape(0)[0], None, None, 2)]


def recurrent(op: Op) -> list[Shape]:
    """Return the state at each step, and the last states. Directions have an axis of their own."""
    is_batch_first = op.flag(attr("layout", 0))
    first, second, _ = op.shape(0)
    hidden = op.size(attr("hidden_size", lambda op: [op.shape(2)[-1]]))
    directions = 2 if op.text(attr("direction", "")) == "bidirectional" else 1
    if is_batch_first:
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


def product_with_moved_batch(op: Op) -> list[Shape]:
    """Multiply operands whose first axis may be that of the rows, and so belongs last but one."""

    def matrices(position: int, side: str) -> Sizes:
        shape = op.shape(position)
        if op.flag(attr(f"transBatch{side}", 0)):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[:-3:-1]) if op.flag(attr(f"trans{side}", 0)) else shape

    left, right = matrices(0, "A"), matrices(1, "B")
    return [(*broadcast([left[:-2], right[:-2]]), left[-2], right[-1])]


def embedded(op: Op) -> list[Shape]:
    """Return the normalised embeddings, the length of each example, and the embeddings' sum."""
    rows = (*op.shape(0), op.shape(2)[-1])
    return [rows, rows[:1], rows]


def _in_heads(op: Op, position: int, heads: str) -> Sizes:
    """Return the batch, heads, length and width of queries, keys or values."""
    shape = op.tensor(position).shape or (None,) * 4
    if len(shape) != 3:
        return shape
    count = op.whole(attr(heads))
    return shape[0], count, shape[1], dims.floor_divide(shape[2], count)


def _with_past(op: Op, length: Dim, past: int) -> Dim:
    if not op.has(past):
        return length
    return dims.add(length, (op.tensor(past).shape or (None, None))[-2])


def attention(op: Op) -> list[Shape]:
    """Return the result, the new caches of keys and values, and the scores."""
    batch, heads, length, _ = _in_heads(op, 0, "q_num_heads")
    _, groups, keys, key_width = _in_heads(op, 1, "kv_num_heads")
    *_, width = _in_heads(op, 2, "kv_num_heads")
    keys = _with_past(op, keys, 4)
    joined = (batch, length, dims.multiply(heads, width))
    return [
        joined if len(op.shape(0)) == 3 else (batch, heads, length, width),
        (batch, groups, keys, key_width),
        (batch, groups, keys, width),
        (batch, heads, length, keys),
    ]


def cached(op: Op) -> tuple[str | None, ...]:
    """Return the dtypes of attention's outputs: only the cache of values is not as the queries."""
    return None, None, op.tensor(2).dtype, None


def projected_queries(op: Op) -> Formula:
    """Return the elements of the queries that a fused projection makes."""
    sizes = op.wholes(attr("qkv_hidden_sizes", ()))
    return f"in0[:-1] * {sizes[0]}" if sizes else "out0"


def projecting_attention(op: Op) -> list[Shape]:
    """Return the result, and the keys and values in one cache."""
    batch, length, _ = op.shape(0)
    sizes, heads = op.wholes(attr("qkv_hidden_sizes", ())), op.whole(attr("num_heads"))
    width = sizes[2] if sizes else dims.floor_divide(op.shape(1)[-1], 3)
    is_shared = op.flag(attr("past_present_share_buffer", 0))
    keys = _with_past(op, 0 if is_shared else length, 8 if op.node.op == "QAttention" else 4)
    return [(batch, length, width), (2, batch, heads, keys, dims.floor_divide(width, heads))]


def multi_head_attention(op: Op) -> list[Shape]:
    """Return the result and the new caches. Values may be packed with the keys or the queries."""
    batch, length, *rest = op.shape(0)
    if not op.has(2):
        return [(batch, length, rest[0] if len(rest) == 1 else dims.multiply(rest[0], rest[-1]))]
    _, heads, keys, width = _in_heads(op, 2, "num_heads")
    keys = _with_past(op, 0 if op.has(8) else keys, 6)  # With that length, the cache has room.
    return [
        (batch, length, dims.multiply(heads, width)),
        (batch, heads, keys, _in_heads(op, 1, "num_heads")[-1]),
        (batch, heads, keys, width),
    ]


def group_query_attention(op: Op) -> list[Shape]:
    """Return the result, and caches that grow to the total length unless they already hold it."""
    batch, length, features = op.shape(0)
    heads, groups = op.whole(attr("num_heads")), op.whole(attr("kv_num_heads"))
    width = dims.floor_divide(features, heads if op.has(1) else heads + 2 * groups)
    total = op.size(operand(6)) if op.rank(6) is not None else None
    stored = (op.tensor(3).shape if op.has(3) else None) or (width,)
    cache = (batch, groups, dims.maximum(total, _with_past(op, 0, 3)), stored[-1])
    return [(batch, length, dims.multiply(heads, width)), cache, cache]


def packed_matrix(op: Op) -> dict[Operand, int]:
    """Return the values in a matrix that is stored in blocks, without the last block's padding."""
    return {1: op.whole(attr("K")) * op.whole(attr("N"))}


def packed_in_shape(op: Op) -> dict[Operand, int]:
    """Return the values in bytes that hold a tensor of the given `shape`."""
    return {0: math.prod(op.wholes(attr("shape")))}


def _values_per_element(op: Op, position: int, bits: Any) -> int:
    return _BYTE // op.whole(bits) if op.tensor(position).dtype == "uint8" else 1


def packed_table(op: Op) -> dict[Operand, int]:
    """Return the values in a table of embeddings."""
    return {0: known(element_count(op.shape(0))) * _values_per_element(op, 0, attr("bits", 4))}


def gathered_blocks(op: Op) -> list[Shape]:
    """Gather, and unpack the last axis."""
    *others, last = known(Gather(attr("gather_axis", 0)).output_shapes(op)[0])
    return [(*others, dims.multiply(last, _values_per_element(op, 0, attr("bits", 4))))]


def packed_experts(op: Op) -> dict[Operand, int]:
    """Return the values in each of the quantised experts' matrices."""
    return {
        position: known(element_count(op.shape(position))) * _expert_packing(op, layer, position)
        for layer, position in enumerate((2, 5, 8), 1)
        if op.has(position)
    }


def experts(matrices: Sequence[int]) -> Callable[[Op], Formula]:
    """Return the formula by which each token meets the matrices of `k` experts."""

    def formula(op: Op) -> Formula:
        terms = (
            f"in{position}[1:] * {_expert_packing(op, layer, position)}"
            for layer, position in enumerate(matrices, 1)
            if op.has(position)
        )
        return f"in0[:-1] * {op.whole(attr('k', 1))} * ({' + '.join(terms)})"

    return formula


def _expert_packing(op: Op, layer: int, position: int) -> int:
    bits = attr(f"fc{layer}_expert_weight_bits", attr("expert_weight_bits", 4))
    return _values_per_element(op, position, bits)
