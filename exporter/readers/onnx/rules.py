"""The shapes and settings of ops that only ONNX and onnxruntime have, or spell in their own way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from exporter.ir import Dim, Formula, Shape, Tensor, dims
from exporter.ir.dtypes import rounded_to
from exporter.ir.tensors import element_count
from exporter.ops import (
    Attention,
    Gather,
    Op,
    Operand,
    Sizes,
    attr,
    broadcast,
    choice,
    known,
    operand,
)

_COUNT = attr("num_heads")
_HEADS = Attention(value=2, past=6, outputs="OKV", heads=_COUNT, key_heads=_COUNT)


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


def resized_axes(op: Op) -> Sequence[int]:
    """Return the axes that a `Resize` lists, or else all."""
    return op.wholes(attr("axes", range(len(op.shape(0)))))


def resize_scales(op: Op) -> tuple[Any, ...]:
    """Return the scales, which came second before there was a region of interest."""
    return op.values(1 if len(op.node.inputs) == 2 else 2)


def upsample_scales(op: Op) -> Any:
    """Return the scales in any of their three forms."""
    if "height_scale" in op.node.attrs:
        return 1, 1, op.node.attrs["height_scale"], op.get(attr("width_scale"))
    return op.get(attr("scales", operand(1)))


def resized_sizes(op: Op) -> Sizes:
    """Return the sizes that a `Resize` is told, after any fitting to the data's aspect ratio."""
    sizes = op.sizes(operand(3, ()))
    policy = op.text(attr("keep_aspect_ratio_policy", "stretch"))
    if policy == "stretch" or not sizes:
        return sizes
    old = [op.shape(0)[axis] for axis in resized_axes(op)]
    if not element_count((*old, *sizes)):
        return (None,) * len(sizes)
    pairs = zip(op.wholes(sizes), op.wholes(old), strict=True)
    scale = choice(policy, {"not_larger": min, "not_smaller": max})(op)(
        rounded_to("float32", a / b) for a, b in pairs
    )
    return tuple(math.floor(rounded_to("float32", scale * size) + 0.5) for size in op.wholes(old))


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


def product_with_moved_batch(op: Op) -> list[Shape]:
    """Multiply operands whose first axis may be that of the rows, and so belongs last but one."""

    def matrices(position: int, side: str) -> Sizes:
        shape = op.shape(position)
        if op.flag(attr(f"transBatch{side}", 0)):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[:-3:-1]) if op.flag(attr(f"trans{side}", 0)) else shape

    left, right = op.sizes(matrices(0, "A")), op.sizes(matrices(1, "B"))
    return [(*broadcast([left[:-2], right[:-2]]), left[-2], right[-1])]


def embedded(op: Op) -> list[Shape]:
    """Return the normalised embeddings, the length of each example, and the embeddings' sum."""
    rows = (*op.shape(0), op.shape(2)[-1])
    return [rows, rows[:1], rows]


def _with_past(op: Op, length: Dim, past: int) -> Dim:
    if not op.has(past):
        return length
    return dims.add(length, op.shape(past)[-2] if op.rank(past) else None)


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


def multi_head_attention(op: Op) -> Sequence[Shape]:
    """Return the result and the new caches. Values may be packed with the keys or the queries."""
    batch, length, *rest = op.shape(0)
    if not op.has(2):
        return [(batch, length, dims.multiply(*rest[:1], *rest[1:][-1:]))]
    if op.has(8):  # With that length, the caches have room for the new keys.
        return [*_HEADS.output_shapes(op)[:1], op.tensor(6).shape, op.tensor(7).shape]
    return _HEADS.output_shapes(op)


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
    return choice(bits, {2: 4, 4: 2, 8: 1})(op) if op.tensor(position).dtype == "uint8" else 1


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
