"""JAX's primitives, and the light functions of its own that show as one node.

A jaxpr states every shape, so the table gives only categories and costs.
"""

from __future__ import annotations

from typing import Any

from exporter import ops
from exporter.ir import Category, Node
from exporter.ir.work import MULTIPLYING, Formula
from exporter.ops import Op, attr, sliced_trips

PRIMITIVE = "primitive"
"""The attribute that names the primitive by which a light function is called."""
PLAIN = "plain"
"""The attribute of a convolution that pads as widely as a transposed one, but is none."""
STANDS_FOR = "stands_for"
"""The attribute of a product by which a library only moves or resizes data. It names a row."""

_HEADS_FIRST = 1
"""The value of cuDNN's `layout` for batch, heads, tokens. Otherwise the tokens come second."""


def _pairs(op: Op) -> Any:
    """Return the summed axes of both operands, and then their batch axes."""
    return op.listed(attr("dimension_numbers"))


def _used_on_right(op: Op) -> tuple[int, ...]:
    (_, summed), (_, batch) = _pairs(op)
    return (*summed, *batch)


def _used_by_ragged_dot(op: Op) -> tuple[int, ...]:
    (_, summed), (_, batch) = op.listed(attr("dot_dimension_numbers"))
    return (*summed, *batch, *op.wholes(attr("rhs_group_dimensions")))


def _compressed_product(op: Op) -> Formula:
    """Sum over as many elements as the operand stores that has fewer."""
    sizes = (
        " * ".join(["1", *(f"in{side}[{axis}]" for axis in axes)])
        for side, axes in enumerate(_pairs(op)[0])
    )
    return f"out0 * min({', '.join(sizes)})"


def _key_axis(op: Op) -> int:
    return 2 if op.whole(attr("layout")) == _HEADS_FIRST else 1


def _attention(op: Op) -> ops.OpKind:
    is_paged = len(op.node.inputs) == 10 and 0 not in op.shape(8)
    if is_paged:
        return ops.Uncounted("attention over a paged cache has no formula")
    return ops.Attention(key_axes=_key_axis)


def _attention_backward(op: Op) -> Formula:
    """Count the scores again, and the gradients of the queries, keys, values and scores."""
    return f"(3 * in0 + 2 * in0[:-1] * in2[-1]) * in1[{_key_axis(op)}]"


def _scan_trips(op: Op) -> Formula | None:
    """Count in terms of a shape if there is one, so that a symbolic length can be bound."""
    return sliced_trips(op) or str(op.whole(attr("length")))


def _key(node: Node) -> str:
    if PRIMITIVE in node.attrs and node.op not in TABLE.entries:
        return "call"
    return str(node.attrs.get(STANDS_FOR, node.op))


_COLLECTIVES = """all_gather all_gather_reduced all_to_all pbroadcast ppermute psum psum_invariant
    reduce_scatter unreduced_psum unreduced_reduce_scatter"""

TABLE = ops.OpTable(
    {
        "dot_general scaled_dot bcoo_dot_general_sampled": ops.Contraction(
            lambda op: _pairs(op)[0][0]
        ),
        "scaled_matmul scaled_matmul_wrapper symmetric_product symmetric_update": ops.Contraction(
            [-1]
        ),
        "dot_general_ext": ops.Product(_compressed_product),
        "ragged_dot": ops.StoredContraction(lambda op: range(len(op.shape(1)) - 1)),
        "ragged_dot_general": ops.StoredContraction(_used_by_ragged_dot),
        "bcoo_dot_general": ops.StoredContraction(_used_on_right, right=2),
        "bcsr_dot_general": ops.StoredContraction(_used_on_right, right=3),
        """coo_matvec coo_matmat coo_spmv coo_spmm csr_matvec csr_matmat csr_spmv
        csr_spmm""": ops.StoredContraction([0], right=3),
        "conv_general_dilated": ops.GeneralConvolution(
            attr("lhs_spec"),
            attr("rhs_spec"),
            attr("out_spec"),
            attr("padding"),
            attr("lhs_dilation"),
            attr("rhs_dilation"),
            attr(PLAIN, False),
        ),
        """dot_product_attention_fwd dot_product_attention_fwd_wrapper
        dot_product_attention_fp8_fwd dot_product_attention_fp8_fwd_wrapper""": _attention,
        """dot_product_attention_bwd dot_product_attention_bwd_wrapper
        dot_product_attention_fp8_bwd dot_product_attention_fp8_bwd_wrapper""": ops.Product(
            _attention_backward, category=Category.ATTENTION
        ),
        "rnn_fwd": ops.Recurrent(
            gates=4,
            hidden=attr("hidden_size"),
            layers=attr("num_layers"),
            directions=lambda op: 1 + op.flag(attr("bidirectional")),
        ),
        """bcoo_spdot_general cholesky cholesky_update custom_linear_solve eig eigh eigh_jacobi fft
        geqp3 geqrf hessenberg householder_product lu ormqr qr rnn_bwd schur sparse_dense_matmul
        spsolve svd triangular_solve tridiagonal tridiagonal_solve""": ops.Uncounted(),
        "scan": ops.Loop(_scan_trips),
        "while": ops.Loop(),
        "shard_map xla_pmap": ops.Loop(lambda op: str(op.whole(attr("devices")))),
        "cond": ops.Branch(),
        # With a body, these are calls. Without one, they are light functions that multiply nothing.
        """jit pjit call closed_call core_call remat2 checkpoint composite custom_jvp_call
        custom_vjp_call custom_vjp_call_jaxpr custom_vmap_call""": ops.Other(keeps_axes=True),
        "add add_any": ops.Elementwise("add"),
        "sub": ops.Elementwise("subtract"),
        "mul": ops.Elementwise("multiply"),
        "and": ops.Elementwise("and"),
        "lt": ops.Comparison("less"),
        "le": ops.Comparison("less_equal"),
        "gt": ops.Comparison("greater"),
        "ge": ops.Comparison("greater_equal"),
        "eq ne eq_to le_to lt_to is_finite": ops.Comparison(),
        """abs acos acosh asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp clip clz
        complex conj cos cosh digamma div erf erf_inv erfc exp exp2 expm1 floor floor_divide igamma
        igamma_grad_a igammac imag integer_pow lgamma log log1p max min mulhi neg nextafter not or
        polygamma population_count pow real reduce_precision regularized_incomplete_beta rem
        remainder round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign
        sin sinh sqrt square tan where xor zeta acospi asinpi atan2pi atanpi cospi exp2m1 fma
        fmuladd log2 log2p1 one_minus_square polynomial sinpi tanpi""": ops.Elementwise(),
        """celu elu gelu glu hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid log_softmax
        logistic mish relu relu6 selu sigmoid silu soft_sign softmax softplus
        tanh""": ops.Activation(),
        """reduce_window reduce_window_max reduce_window_min reduce_window_sum select_and_gather_add
        select_and_scatter select_and_scatter_add""": ops.Pooling(),
        """argmax argmin cumlogsumexp cummax cummin cumprod cumsum mean norm reduce reduce_and
        reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_xor std
        var""": ops.Reduction(),
        "approx_top_k top_k": ops.TopK(),
        """copy device_put layout_constraint name pvary reshard sharding_constraint
        relayout stop_gradient with_memory_space_constraint""": ops.Identity(),
        "convert_element_type": ops.Cast(),
        "reshape squeeze": ops.View(),
        "rev roll transpose": ops.Rearrangement(),
        """bitcast_convert_type broadcast_in_dim broadcast_to concatenate dynamic_slice
        dynamic_update_slice gather pad scatter scatter-add scatter-max scatter-min scatter-mul
        scatter-sub slice sort split stack take take_along_axis tile unstack patches resize
        dynamic_update_slice_async_start dynamic_update_slice_async_done""": ops.Movement(),
        """bcoo_extract bcoo_fromdense bcoo_sort_indices bcoo_sum_duplicates bcoo_todense
        bcoo_transpose bcsr_extract bcsr_fromdense bcsr_todense coo_fromdense coo_todense
        csr_fromdense csr_todense lu_pivots_to_permutation sparse_pack_nm
        todense""": ops.Movement(),
        "dimension_size dim_as_value": ops.Other(category=Category.SHAPE),
        """empty empty2 iota iota_2x32_shape zeros_like philox2x32 philox4x32 random_bits
        random_clone random_fold_in random_gamma random_gamma_grad random_seed random_split
        random_unwrap random_wrap rng_bit_generator rng_uniform threefry2x32 threefry4x32
        from_edtype to_edtype random_poisson raw_bits""": ops.Other(),
        """accum_grad_in_ref addupdate box_get box_set empty_ref free_ref freeze get log_extend
        log_read mutable_array new_box new_log new_ref pin swap unpin""": ops.Other(),
        f"""{_COLLECTIVES} {" ".join(f"{each}_start {each}_done" for each in _COLLECTIVES.split())}
        all_gather_invariant axis_index full_to_shard global_array_to_host_local_array
        host_local_array_to_global_array pgather pmax pmin precv preduced psend psum2
        ragged_all_to_all reduced_vary_cast_p shard_alike shard_to_full
        vary_unreduced_cast_p pbroadcast_dynamic pmax_scatter pmin_scatter pxor reduced_vary_cast
        unreduced_pmax unreduced_pmin vary_unreduced_cast""": ops.Other(),
        """after_all assert_consumed_value check consume create_token dce_sink debug_callback
        debug_print infeed inspect_sharding optimization_barrier outfeed platform_index
        shape_assertion stage tie unreachable xla_metadata_value""": ops.Other(),
    },
    key=_key,
)


def is_free(primitive: str) -> bool:
    """Tell whether a primitive is known to multiply nothing, apart from any bodies."""
    entry = TABLE.entries.get(primitive)
    return isinstance(entry, ops.OpKind) and not (
        isinstance(entry, ops.Uncounted) or entry.category in MULTIPLYING
    )
