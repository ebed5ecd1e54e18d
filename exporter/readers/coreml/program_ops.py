"""What the operations of an ML Program are. The file states their shapes, except for open sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, Shape
from exporter.ir.tensors import element_count
from exporter.ops import Entry, Op, attr, dtype_like, known, operand, shape_like


def _argument(name: str, default: Any = None) -> Callable[[Op], Any]:
    """Return an argument, which is an attribute if it is constant and else an operand."""
    return attr(name, operand(name, default))


def _window(size: Any = None) -> ops.Window:
    def padding(op: Op) -> Any:
        kind = op.text(attr("pad_type", "valid")).lower().removesuffix("_lower")
        return op.get(_argument("pad", 0)) if kind == "custom" else kind

    return ops.Window(
        size,
        _argument("strides", 1),
        padding,
        _argument("dilations", 1),
        lambda op: "ceil" if op.flag(attr("ceil_mode", False)) else "floor",
        paired=True,
    )


def bit_masks(op: Op, begin: str, end: str, squeeze: str) -> list[int]:
    """Return the masks of a strided slice from the lists of flags with these names."""
    listed = (op.wholes(attr(name, ())) if name else () for name in (begin, end, "", "", squeeze))
    return [sum(bool(bit) << at for at, bit in enumerate(bits[:64])) for bits in listed]


def _decompression(data: str | int = 0, is_packed: bool = False) -> ops.Rearrangement:
    """Count a packed or sparse weight by the dense one that is made from it."""

    def packed(op: Op) -> dict[int | str, int]:
        return {data: known(element_count(op.output_shape(-1)))}

    return ops.Rearrangement(
        data=data, packed=packed if is_packed else None, category=Category.ELEMENTWISE
    )


def _pad(op: Op) -> Sequence[Shape]:
    amounts = op.sizes(_argument("pad"))
    return ops.Pad(amounts, range(-(len(amounts) // 2), 0), paired=True).output_shapes(op)


def _reshape_target(op: Op) -> list[Dim]:
    """Let a 0 copy the size at the same place from the right."""
    target = op.sizes(_argument("shape"))
    old = ((1,) * len(target) + op.shape(0))[-len(target) :] if 0 in target else target
    return [copied if size == 0 else size for size, copied in zip(target, old, strict=True)]


def _gather(op: Op) -> ops.OpKind:
    is_lookup = op.value(0).producer.op.lower().startswith("const") and op.rank(0) == 2
    category = Category.EMBEDDING if is_lookup else Category.MOVEMENT
    return ops.Gather(attr("axis", 0), batch_axes=attr("batch_dims", 0), category=category)


def _both(name: str) -> Callable[[Op], Any]:
    return lambda op: [op.listed(_argument(f"{name}_{x}", 1))[0] for x in ("height", "width")]


_REST = range(1, 8)
_ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "real_div": "divide", "mod": "remainder",
    "floor_div": "floor_divide", "maximum": "maximum", "minimum": "minimum", "abs": "abs",
    "floor": "floor", "ceil": "ceil",
}  # fmt: skip
_TESTS = {
    **{name: name for name in ("equal", "not_equal", "less", "less_equal", "greater")},
    "greater_equal": "greater_equal", "logical_and": "and", "logical_or": "or",
    "logical_not": "not", "logical_xor": None,
}  # fmt: skip
_REDUCTIONS = {
    "reduce_sum": "add", "reduce_prod": "multiply", "reduce_max": "maximum",
    "reduce_min": "minimum",
    "reduce_mean reduce_l1_norm reduce_l2_norm reduce_log_sum reduce_log_sum_exp "
    "reduce_sum_square": None,
}  # fmt: skip

OPERATIONS: dict[str, Entry] = {
    "conv conv_quantized": ops.Convolution(_window(), settings=["quant_scale", "quant_bias"]),
    "conv_transpose": ops.Convolution(
        _window(),
        kernel="IO*",
        groups=attr("groups", 1),
        transposed=True,
        output_space=_argument("output_shape", ()),
    ),
    "linear": ops.Linear(),
    "matmul": ops.MatMul(1, attr("transpose_x", False), attr("transpose_y", False)),
    "einsum": ops.Einsum(attr("equation")),
    "scaled_dot_product_attention": ops.Attention(value="value", settings=["attn_mask"]),
    "lstm gru rnn": ops.Recurrent(
        ["weight_ih", "weight_hh", "weight_ih_back", "weight_hh_back"],
        layout=lambda op: f"TB -> {'T' if op.flag(attr('output_sequence', False)) else 1}BW BW BW",
        hidden=lambda op: op.shape("weight_hh")[-1],
        directions=lambda op: 1 + op.has("weight_hh_back"),
        settings=["initial_h", "initial_c"],
    ),
    "max_pool avg_pool l2_pool": ops.Pooling(_window(attr("kernel_sizes"))),
    "batch_norm": ops.Normalization(statistics=["mean", "variance"]),
    "instance_norm layer_norm l2_norm local_response_norm": ops.Normalization(),
    "relu relu6 clamped_relu leaky_relu prelu thresholded_relu elu gelu silu sigmoid sigmoid_hard "
    "tanh scaled_tanh softmax softplus softplus_parametric softsign linear_activation clip "
    "threshold": ops.Activation(),
    **{names: ops.Elementwise(function) for names, function in _ARITHMETIC.items()},
    **{names: ops.Comparison(function) for names, function in _TESTS.items()},
    "pow": ops.Elementwise(settings=[1]),
    "acos asin atan atanh cos cosh erf exp exp2 inverse log round rsqrt sign sin sinh sqrt square "
    "tan cumsum argsort band_part fill_like": ops.SameShape(),
    "select": ops.Select(),
    "quantize dequantize": ops.Quantization(),
    "constexpr_affine_dequantize constexpr_blockwise_shift_scale constexpr_cast": _decompression(),
    "constexpr_lut_to_dense constexpr_sparse_to_dense": _decompression(is_packed=True),
    "constexpr_lut_to_sparse constexpr_sparse_blockwise_shift_scale": _decompression(),
    **{
        names: ops.Reduction(_argument("axes", ()), attr("keep_dims", False), function)
        for names, function in _REDUCTIONS.items()
    },
    "reduce_argmax reduce_argmin": ops.Reduction(attr("axis", -1), attr("keep_dims", False)),
    "topk": ops.TopK(_argument("k", 1), attr("axis", -1)),
    "cast": ops.Cast(),
    "identity read_state": ops.Identity(),
    "reshape": ops.Reshape(_reshape_target),
    "reshape_like flatten2d": ops.View(),
    "squeeze": ops.Squeeze(_argument("axes", ())),
    "expand_dims": ops.Unsqueeze(_argument("axes")),
    "transpose": ops.Transpose(attr("perm")),
    "shape": ops.ShapeOf(),
    "concat": ops.Concat(attr("axis")),
    "stack": ops.Stack(attr("axis")),
    "split": ops.Split(attr("axis"), _argument("split_sizes", ())),
    "slice_by_index": ops.StridedSlice(
        _argument("begin"),
        _argument("end"),
        _argument("stride", lambda op: [1] * len(op.shape(0))),
        lambda op: bit_masks(op, "begin_mask", "end_mask", "squeeze_mask"),
    ),
    "slice_by_size": ops.Slice(_argument("begin"), lengths=_argument("size")),
    "gather": _gather,
    "gather_nd": ops.GatherND(attr("batch_dims", 0)),
    "gather_along_axis": ops.SameShape(data=1, dtype=dtype_like(0), category=Category.MOVEMENT),
    "scatter scatter_along_axis scatter_nd slice_update reverse reverse_sequence": ops.SameShape(
        category=Category.MOVEMENT
    ),
    "tile": ops.Tile(_argument("reps")),
    "pad": ops.Movement(shapes=_pad),
    "upsample_bilinear upsample_nearest_neighbor": ops.Resize(
        scales=_both("scale_factor"), channel_axis=-3
    ),
    "resize_bilinear resize_nearest_neighbor": ops.Resize(_both("target_size"), channel_axis=-3),
    "resample": ops.Resize(lambda op: op.shape("coordinates")[1:3], settings=_REST),
    "depth_to_space pixel_shuffle": ops.DepthToSpace(attr("block_size", attr("upscale_factor"))),
    "space_to_depth pixel_unshuffle": ops.DepthToSpace(
        attr("block_size", attr("downscale_factor")), inverse=True
    ),
    "affine resize crop crop_resize batch_to_space space_to_batch sliding_windows": ops.Movement(
        settings=_REST
    ),
    "one_hot": ops.OneHot(_argument("one_hot_vector_size"), attr("axis", -1)),
    "range_1d": ops.Range(_argument("start"), _argument("end"), _argument("step")),
    "fill random_normal random_uniform random_bernoulli": ops.Fill(
        _argument("shape"), attr("value")
    ),
    "cond": ops.Branch(),
    "while_loop": ops.Loop(),
    "coreml_update_state": ops.Fill(shape_like(0)),
    "write_state make_list list_length list_write list_read list_gather list_scatter classify "
    "non_zero non_maximum_suppression random_categorical": ops.Other(settings=range(8)),
}
