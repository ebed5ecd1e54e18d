"""The ops of StableHLO, CHLO, MHLO and HLO. They differ in little but their spelling.

The text states every rank, so shape rules are only for sizes that a module leaves open.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from exporter import ops
from exporter.ir import Category, Formula, Node, Shape, dims
from exporter.ops import Op, attr, counted_trips, operand, window_positions

BLOCK_ARGUMENT = "BlockArgument"
"""Our op for a value that jumps pass to a block. It reads what each of them passes."""
CONSTANTS = ("constant", "ml_program.global_load_const", "util.global.load")
CALLS = ("call", "fusion", "composite", "named_computation")
FORWARDING = ("manual_computation", "async_start", "call_start", "fusion_start")
"""The ops besides calls whose operands are the arguments of their region."""

_DIALECTS = ("stablehlo", "mhlo", "chlo", "sdy", "func", "scf")
_COMPARISONS = {"LT": "less", "LE": "less_equal", "GT": "greater", "GE": "greater_equal"}


@lru_cache(maxsize=1024)
def plain_name(op: str) -> str:
    """Return an op's name without its dialect, and with underscores."""
    dialect, _, name = op.rpartition(".")
    is_ours = dialect in _DIALECTS or name in ("constant", "call")
    return (name if is_ours else op).replace("-", "_")


def _key(node: Node) -> str:
    name = plain_name(node.op)
    target = str(node.attrs.get("call_target_name") or node.attrs.get("custom_call_target"))
    return f"@{target}" if name == "custom_call" and f"@{target}" in TABLE.entries else name


def _either(name: str, in_hlo: str) -> Callable[[Op], Any]:
    """Return a list that the two forms name differently, and leave out if it is empty."""
    return attr(name, attr(in_hlo, ()))


_LEFT_SUMMED = _either("lhs_contracting_dimensions", "lhs_contracting_dims")
_RIGHT_SUMMED = _either("rhs_contracting_dimensions", "rhs_contracting_dims")
_LEFT_BATCH = _either("lhs_batching_dimensions", "lhs_batch_dims")
_RIGHT_BATCH = _either("rhs_batching_dimensions", "rhs_batch_dims")
_GROUPS = _either("rhs_group_dimensions", "rhs_group_dims")
_DOT = ops.Contraction(_LEFT_SUMMED, _RIGHT_SUMMED, _LEFT_BATCH, _RIGHT_BATCH)
_MATRIX_PRODUCT = ops.Contraction([-1], [0])


def _axes(place: int, letters: str) -> Callable[[Op], list[int]]:
    """Return the axes of a convolution's input, kernel or output, from `b01f_01io->b01f`."""

    def axes(op: Op) -> list[int]:
        labels = op.listed(re.split("_|->", op.text(attr("dim_labels"))))[place]
        return [labels.index(each) for each in (*letters, *sorted(filter(str.isdigit, labels)))]

    return axes


_CONVOLUTION = ops.GeneralConvolution(
    _axes(0, "bf"),
    _axes(1, "oi"),
    _axes(2, "bf"),
    attr("padding", ()),
    attr("lhs_dilation", ()),
    attr("rhs_dilation", ()),
    strides=lambda op: None if op.has(2) else op.get(attr("window_strides", ())),
    batch_groups=attr("batch_group_count", 1),
)


def _cudnn_gradient(features: str, kernel: str) -> ops.OpKind:
    """Let each element of the layer's output meet one filter."""
    return ops.Product(
        lambda op: f"{features} * {kernel} // {kernel}[{_axes(1, 'o')(op)[0]}]",
        category=Category.CONVOLUTION,
    )


def _trips(op: Op) -> Formula | None:
    known = op.node.attrs.get("trip_count")
    return counted_trips(op) if known is None else str(known)


def _direction(op: Op) -> str | None:
    return _COMPARISONS.get(op.text(attr("comparison_direction", attr("direction"))))


def _broadcast(op: Op) -> Sequence[Shape]:
    """Keep each open size. Only a size of 1 can grow, and that is stated."""
    sizes = dict(zip(op.wholes(attr("broadcast_dimensions")), op.shape(0), strict=True))
    return [tuple(sizes.get(axis) for axis in range(len(op.output_shape())))]


def _padded(op: Op) -> Sequence[Shape]:
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    axes = zip(op.shape(0), *(op.wholes(attr(name)) for name in names), strict=True)
    return [
        tuple(dims.add(dims.multiply(n, gap + 1), low + high - gap) for n, low, high, gap in axes)
    ]


def _pooled(op: Op) -> Sequence[Shape]:
    names = "window_strides", "padding", "base_dilations", "window_dilations"
    strides, padding, spread, dilations = (op.get(attr(name, ())) for name in names)
    if "lhs_dilation" in op.node.attrs or "rhs_dilation" in op.node.attrs:
        return ()
    size = op.sizes(attr("window_dimensions"))
    shape = window_positions(op, op.shape(0), size, strides, padding, spread, dilations)
    return [shape] * len(op.node.outputs)


def _gathered(op: Op) -> Sequence[Shape]:
    """Put the batch axes of the indices between those of a slice."""
    vector, offsets = op.whole(attr("index_vector_dim", 0)), op.wholes(attr("offset_dims", ()))
    shape = [size for axis, size in enumerate(op.shape(1)) if axis != vector]
    dropped = op.wholes(attr("collapsed_slice_dims", ())) + op.wholes(
        attr("operand_batching_dims", ())
    )
    sizes = enumerate(op.sizes(operand(2, attr("slice_sizes"))))
    for axis, size in zip(offsets, (s for at, s in sizes if at not in dropped), strict=True):
        shape.insert(axis, size)
    return [tuple(shape)]


def _both(names: str) -> str:
    """Add CHLO's forms of binary ops, which broadcast."""
    return " ".join(f"{name} broadcast_{name}" for name in names.split())


_COLLECTIVES = """all_gather all_reduce all_to_all collective_broadcast collective_permute copy
    ragged_all_to_all reduce_scatter"""

TABLE = ops.OpTable(
    {
        "dot_general scaled_dot sparse_dot": _DOT,
        "dot": lambda op: _DOT if op.node.op == "dot" else _MATRIX_PRODUCT,
        "@__cublas$gemm @__cublas$lt$matmul @__cublas$lt$matmul$f8": ops.Contraction(
            attr("lhs_contracting_dimensions")
        ),
        "ragged_dot": ops.StoredContraction(
            lambda op: [
                axis for each in (_RIGHT_SUMMED, _RIGHT_BATCH, _GROUPS) for axis in op.wholes(each)
            ]
        ),
        "einsum": ops.Einsum(attr("einsum_config")),
        """convolution dynamic_conv @__cudnn$convForward @__cudnn$convForwardGraph
        @__cudnn$convBiasActivationForward""": _CONVOLUTION,
        "@__cudnn$convBackwardInput": _cudnn_gradient("in0", "in1"),
        "@__cudnn$convBackwardFilter": _cudnn_gradient("in1", "out0"),
        "cholesky fft triangular_solve": ops.Uncounted(),
        "custom_call": lambda op: ops.Uncounted("what a custom call computes is unknown"),
        " ".join(CALLS): ops.Call(),
        "while": ops.Loop(_trips),
        "async_start call_start fusion_start": ops.Loop(lambda op: "1"),
        "manual_computation for": ops.Loop(lambda op: None),
        "if case conditional": ops.Branch(),
        f"{BLOCK_ARGUMENT} cf.br cf.cond_br cf.switch cf.assert condition": ops.Control(),
        "tuple get_tuple_element optimization_barrier opt_barrier": ops.Bundle(
            category=Category.CONTROL
        ),
        _both("add"): ops.Elementwise("add"),
        _both("subtract"): ops.Elementwise("subtract"),
        _both("multiply"): ops.Elementwise("multiply"),
        _both("divide"): ops.Elementwise("divide"),
        _both("maximum"): ops.Elementwise("maximum"),
        _both("minimum"): ops.Elementwise("minimum"),
        _both("and"): ops.Elementwise("and"),
        _both("or"): ops.Elementwise("or"),
        _both("compare"): ops.Comparison(_direction),
        _both("select"): ops.Select(),
        "negate": ops.Elementwise("negate"),
        _both("""atan2 complex next_after polygamma power remainder shift_left
        shift_right_arithmetic shift_right_logical xor zeta"""): ops.Elementwise(),
        """abs acos acosh asin asinh atan atanh bessel_i1e cbrt ceil clamp conj constant_like cosh
        cosine count_leading_zeros digamma erf erf_inv erfc exponential exponential_minus_one floor
        imag is_finite is_inf is_neg_inf is_pos_inf lgamma log log_plus_one map mulhi not popcnt
        real reduce_precision round_nearest_afz round_nearest_even rsqrt sign sine sinh sqrt square
        stochastic_convert tan @mhlo.erf @mhlo.tan arith.addf arith.addi arith.andi arith.cmpf
        arith.cmpi arith.divf arith.divsi arith.mulf arith.muli arith.ori arith.select arith.subf
        arith.subi""": ops.Elementwise(),
        "logistic tanh": ops.Activation(),
        "batch_norm_inference": ops.Normalization(statistics=(3, 4)),
        "batch_norm_training batch_norm_grad": ops.Normalization(),
        "uniform_quantize uniform_dequantize": ops.Quantization(),
        "reduce": ops.Reduction(attr("dimensions"), empty_keeps_all=True),
        "reduce_window": ops.Pooling(shapes=_pooled),
        "select_and_scatter": ops.SameShape(category=Category.POOLING),
        "@stablehlo.dynamic_reduce_window": ops.Pooling(shapes=lambda op: ()),
        "top_k topk @TopK @mhlo.topk @stablehlo.dynamic_top_k": ops.TopK(attr("k"), -1),
        "@ApproxTopK @stablehlo.dynamic_approx_top_k @PartialReduce": ops.TopK(),
        """add_dependency copy domain reshard sharding_constraint tensor.cast @Sharding
        @LayoutConstraint @MoveToDevice @MoveToHost @annotate_device_placement
        @xla.sdy.FuncResultSharding""": ops.Identity(),
        "convert arith.index_cast": ops.Cast(dtype=lambda op: op.node.outputs[0].dtype),
        "reshape tensor.extract tensor.from_elements": ops.View(
            shapes=lambda op: [op.output_shape()]
        ),
        "dynamic_reshape": lambda op: ops.Reshape(operand(1)) if "." in op.node.op else ops.View(),
        "transpose": ops.Transpose(_either("permutation", "dimensions")),
        "reverse": ops.Rearrangement(shapes=lambda op: [op.shape(0)]),
        "bitcast": ops.Rearrangement(),
        "broadcast_in_dim": ops.Movement(shapes=_broadcast),
        "dynamic_broadcast_in_dim": ops.Movement(shapes=lambda op: [op.values(1)], settings=[1]),
        "concatenate": ops.Concat(attr("dimension", attr("dimensions"))),
        "slice": ops.Slice(attr("start_indices"), attr("limit_indices"), attr("strides")),
        "real_dynamic_slice": ops.Slice(operand(1), operand(2), operand(3)),
        "pad": ops.Movement(shapes=_padded),
        "gather dynamic_gather": ops.Movement(shapes=_gathered),
        "dynamic_update_slice scatter sort": ops.SameShape(category=Category.MOVEMENT),
        """bitcast_convert broadcast dynamic_pad dynamic_slice set_dimension_size torch_index_select
        @PadToStatic @SliceToDynamic @ResizeBilinear @ResizeBilinearGrad @ResizeNearest
        @ResizeNearestGrad @__cub$DeviceRadixSort""": ops.Movement(),
        "get_dimension_size": ops.SizeOf(attr("dimension", attr("dimensions"))),
        "shape.shape_of": ops.ShapeOf(),
        "dynamic_iota": ops.Fill(operand(0)),
        """iota rng rng_bit_generator rng_get_and_update_state tensor.dim tensor.empty
        @AllocateBuffer @cu_threefry2x32 @cu_threefry2x32_ffi
        @stablehlo.dynamic_rng_bit_generator""": ops.Other(),
        f"""{" ".join(f"{each}_start {each}_done" for each in _COLLECTIVES.split())}
        {_COLLECTIVES.replace(" copy", "")} cross_replica_sum partition_id replica_id
        @SPMDFullToShardShape @SPMDShardToFullShape @xla.sdy.GlobalToLocalShape
        @xla.sdy.LocalToGlobalShape""": ops.Other(),
        """after_all create_token infeed outfeed recv recv_done send send_done async_done
        async_update call_done fusion_done sharding_group @shape_assertion""": ops.Other(),
    },
    key=_key,
)
