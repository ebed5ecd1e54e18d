"""PyTorch's ops that multiply: those that we count, and those that we declare as left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from exporter.ir import Category, Formula, Shape, dims
from exporter.ops import (
    Attention,
    Contraction,
    Convolution,
    Einsum,
    Entry,
    Fourier,
    Linear,
    MatMul,
    Op,
    Operand,
    OpKind,
    Product,
    Recurrent,
    Uncounted,
    Window,
    attr,
    broadcast,
    choice,
    known,
)
from exporter.readers.aten.ops.arguments import arg, is_given, ports

_LONGEST_CHAIN = 64
_MASKS = ("attn_mask", "attn_bias", "mask", "key_padding_mask")


def _tensordot_axes(side: int) -> Callable[[Op], Sequence[int]]:
    def axes(op: Op) -> Sequence[int]:
        given = op.get(arg("dims", 2))
        if "dims" not in op.node.attrs and is_given(op, "dims_self"):
            return op.wholes(arg(("dims_self", "dims_other")[side]))
        if isinstance(given, tuple) and len(given) == 2:
            return op.wholes(given[side])
        return range(op.whole(given)) if side else range(-op.whole(given), 0)

    return axes


def _last_axis(op: Op) -> Sequence[int]:
    """`inner` of a scalar is a plain multiplication."""
    return () if 0 in (op.rank(0), op.rank(1)) else (-1,)


def _vecdot(op: Op) -> Formula:
    ranks = [len(op.shape(each)) for each in (0, 1)]
    axis = op.axis(arg("dim", -1), max(ranks)) - max(ranks)
    lengths = [f"in{each}[{axis}]" for each in (0, 1) if ranks[each] >= -axis]
    return f"out0 * max({', '.join(lengths)}, 0)"


def _chain(op: Op) -> Formula:
    """Multiply matrices in the cheapest order, as PyTorch does. The ends may be vectors."""
    first, *others = (op.shape(each) for each in op.given())
    columns = [shape[1] if len(shape) == 2 else 1 for shape in others]
    sizes = op.wholes([*(1, *first)[-2:], *columns])
    if len(sizes) > _LONGEST_CHAIN:
        raise ValueError("too many matrices")

    @cache
    def cheapest(start: int, end: int) -> int:
        costs = (
            cheapest(start, cut) + cheapest(cut, end) + sizes[start] * sizes[cut] * sizes[end]
            for cut in range(start + 1, end)
        )
        return min(costs, default=0)

    return str(cheapest(0, len(sizes) - 1))


def _power(op: Op) -> Formula:
    """Square repeatedly. A negative power needs an inverse, for which we have no formula."""
    power = op.whole(arg("n"))
    if power < 0:
        raise ValueError("the power is negative")
    return f"{max(power.bit_length() + power.bit_count() - 2, 0)} * out0 * out0[-1]"


def _grouped(op: Op) -> Formula:
    """Each row, or else each column, is in one group."""
    return "in0[1:] * in1[-1]" if (op.rank(0), op.rank(1)) == (3, 2) else "in0 * in1[-1]"


def _precision(op: Op) -> str | None:
    """Tell the kernels of dynamic quantisation, which take floats and multiply integers."""
    is_dynamic = "quantized" in op.node.op or "int8" in op.node.op
    return "int8" if is_dynamic and any(op.tensor(x).dtype == "qint8" for x in op.given()) else None


def _packed_linear(weight: Operand) -> Linear:
    """Return a layer with a packed weight, whose other operands are the quantiser's settings."""

    def values(op: Op) -> dict[Operand, int]:
        features = op.output_shape()[-1]
        return {weight: op.whole(dims.multiply(features, op.shape(0)[-1]))}

    return Linear(shapes=lambda _: (), packed=values, settings=(2, 3))


def _convolution(transposed: bool | Callable[[Op], bool]) -> Convolution:
    def is_transposed(op: Op) -> bool:
        return op.flag(transposed)

    def channel_axis(op: Op) -> int:
        """Count from the end, because the batch is optional."""
        return len(op.shape(0)) - len(op.shape("weight")) + 1

    window = Window(
        strides=arg("stride", 1),
        padding=arg("padding", 0),
        dilations=arg("dilation", 1),
        output_padding=arg("output_padding", 0),
    )
    return Convolution(
        window,
        data=lambda op: "input" if op.has("input") else 0,
        weight="weight",
        bias="bias",
        kernel=lambda op: "IO*" if is_transposed(op) else "OI*",
        groups=arg("groups", 1),
        transposed=transposed,
        channel_axis=channel_axis,
        precision=_precision,
    )


def _unless_ragged(kind: OpKind) -> Entry:
    ragged = Uncounted("the lengths of the sequences in {op} are unknown")
    return lambda op: ragged if op.has("cum_seq_q") or op.has("cu_seqlens_q") else kind


def _matrices(op: Op) -> list[int]:
    names = enumerate(op.node.input_names)
    weights = [at for at, name in names if name.startswith(("params", "w_", "weight"))]
    return [each for each in weights if len(op.shape(each)) == 2]


def _states(op: Op) -> list[Shape]:
    return [op.shape(each) for each in ports(op, "hx")]


def _sequence_and_states(op: Op) -> list[Shape]:
    width = dims.multiply(
        op.shape(known(ports(op, "hx") or None)[0])[-1], 1 + op.flag(arg("bidirectional"))
    )
    return [(*op.shape(0)[:-1], width), *_states(op)]


def _spectrogram(op: Op) -> list[Shape]:
    """Follow `aten::stft`. Python's `torch.stft` pads the signal first, and says so by `center`."""
    *batch, length = op.shape(0)
    size = op.whole(arg("n_fft"))
    padding = size // 2 * 2 if op.flag(arg("center", False)) else 0
    hops = dims.floor_divide(
        dims.add(length, padding, -size), op.whole(arg("hop_length", size // 4))
    )
    is_halved = op.flag(arg("onesided", _is_real_signal))
    parts = () if op.flag(arg("return_complex")) else (2,)
    return [(*batch, size // 2 + 1 if is_halved else size, dims.add(hops, 1), *parts)]


def _is_real_signal(op: Op) -> bool:
    return not any("complex" in known(op.tensor(each).dtype) for each in op.given())


_COMPLEX = {"float32": "complex64", "float64": "complex128"}
_REAL = {paired: real for real, paired in _COMPLEX.items()}


def _spectrogram_dtype(op: Op) -> str:
    dtype = known(op.tensor(0).dtype)
    return _fourier_dtype(op, True) if op.flag(arg("return_complex")) else _REAL.get(dtype, dtype)


def _signal(op: Op) -> list[Shape]:
    """Undo `_spectrogram`."""
    *batch, _, hops = op.shape(0)
    if is_given(op, "length"):
        return [(*batch, op.size(arg("length")))]
    size = op.whole(arg("n_fft"))
    steps = dims.multiply(dims.subtract(hops, 1), op.whole(arg("hop_length", size // 4)))
    return [(*batch, dims.add(steps, size % 2 if op.flag(arg("center", True)) else size))]


def _fourier(name: str) -> OpKind:
    """Return a transform of `torch.fft`."""
    sizes, to_real = arg("n s", ()), name.startswith(("ir", "h"))

    def last_axes(op: Op) -> range:
        return range(-{"t": 1, "2": 2}.get(name[-1], len(op.sizes(sizes)) or len(op.shape(0))), 0)

    return Fourier(
        axes=arg("dim", last_axes),
        sizes=sizes,
        from_real=name.startswith(("r", "ih")),
        to_real=to_real,
        dtype=lambda op: _fourier_dtype(op, not to_real),
    )


def _fourier_dtype(op: Op, is_complex: bool) -> str:
    dtype = known(op.tensor(0).dtype)
    paired = choice(_REAL.get(dtype, dtype), _COMPLEX)(op)
    return paired if is_complex else _REAL[paired]


def _sampling_grid(op: Op) -> list[Shape]:
    batch, _, *space = op.sizes(arg("size"))
    return [(batch, *space, len(space))]


def _same_shape(op: Op) -> list[Shape]:
    return [op.shape(0)]


_PROJECTIONS = ("({query} + {key} + {value} + out0) * out0[-1]",)

PRODUCTS: dict[str, Entry] = {
    """matmul rmatmul linalg_matmul mm bmm mv dot vdot spmm smm dsmm hsmm hspmm sparse_sparse_matmul
    sparse_mm sparse_mm_reduce_impl quantized::matmul""": MatMul(),
    "int_mm": MatMul(dtype="int32"),
    "scaled_mm scaled_mm_v2": MatMul(dtype=arg("out_dtype", None), settings=(2, 3)),
    """addmm addmm_activation sparse_addmm sspaddmm saddmm scaled_addmm
    sparse_sampled_addmm""": MatMul("mat2", data="mat1"),
    "addmv": MatMul("vec", data="mat"),
    "baddbmm": MatMul("batch2", data="batch1"),
    "addbmm": Contraction((0, -1), (0, 1), right="batch2", data="batch1"),
    "inner": Contraction(_last_axis, _last_axis),
    "outer ger": Contraction((), ()),
    "tensordot": Contraction(_tensordot_axes(0), _tensordot_axes(1)),
    "einsum": Einsum(
        attr("equation"), reorders=lambda op: is_given(op, "path") or is_given(op, "optimize")
    ),
    "linalg_vecdot": Product(_vecdot),
    "linalg_multi_dot chain_matmul": Product(
        _chain, shapes=lambda op: [(*op.shape(0)[:-1], *op.shape(-1)[1:])]
    ),
    "matrix_power linalg_matrix_power": Product(_power, shapes=_same_shape),
    "cdist cdist_forward euclidean_dist": Product(
        "out0 * in0[-1]",
        shapes=lambda op: [
            (*broadcast([op.shape(0)[:-2], op.shape(1)[:-2]]), op.shape(0)[-2], op.shape(1)[-2])
        ],
    ),
    "pdist pdist_forward cudnn_affine_grid_generator": Product("out0 * in0[-1]"),
    "affine_grid affine_grid_generator": Product("out0 * in0[-1]", shapes=_sampling_grid),
    "cov corrcoef": Product("in0 * in0[:-1]"),
    "compute_linear_combination": Product("out0 * in0[0]"),
    "grouped_mm scaled_grouped_mm scaled_grouped_mm_v2 transformers::grouped_mm_fallback": Product(
        _grouped
    ),
    "linear": Linear(
        data="input",
        weight="weight",
        bias="bias",
        shapes=lambda op: [(*op.shape("input")[:-1], *op.shape("weight")[:-1])],
    ),
    """mkldnn_linear mkldnn::_linear_pointwise fbgemm_linear_fp16_weight
    fbgemm_linear_fp16_weight_fp32_activation fbgemm_linear_int8_weight
    fbgemm_linear_int8_weight_fp32_activation prepacked::linear_clamp_run quantized::linear
    quantized::linear_relu quantized::linear_leaky_relu quantized::linear_tanh
    quantized::linear_dynamic quantized::linear_relu_dynamic quantized::linear_dynamic_fp16
    quantized::linear_relu_dynamic_fp16 quantized::linear_dynamic_fp16_unpacked_weight
    quantized::linear_with_input_q_dq_qweight_dq_output_fp32
    quantized::linear_with_input_q_dq_qweight_dq_relu_output_fp32""": Linear(
        weight=lambda op: "weight" if op.has("weight") else 1, precision=_precision
    ),
    "weight_int8pack_mm": Linear(settings=(2,)),
    """weight_int4pack_mm weight_int4pack_mm_for_cpu weight_int4pack_mm_with_scales_and_zeros
    dyn_quant_matmul_4bit quantized::int4mm_packed_weight_cpu""": _packed_linear(1),
    """mixed_dtypes_linear wrapped_quantized_linear_prepacked mkl::_mkl_linear
    onednn::qlinear_pointwise bitsandbytes::gemv_4bit bitsandbytes::gemm_4bit
    bitsandbytes::int8_linear_matmul bitsandbytes::int8_scaled_mm
    bitsandbytes::int8_mixed_scaled_mm""": Product("out0 * in0[-1]"),
    "linear_cross_entropy": Product("{input}[:-1] * {linear_weight}"),
    "bilinear": Product(
        "out0 * {weight}[1:]", shapes=lambda op: [(*op.shape(0)[:-1], op.shape("weight")[0])]
    ),
    """conv1d conv2d conv3d convolution convolution_mode convolution_overrideable conv_depthwise2d
    conv_depthwise3d cudnn_convolution cudnn_convolution_relu cudnn_convolution_add_relu
    miopen_convolution miopen_convolution_relu miopen_convolution_add_relu
    miopen_depthwise_convolution mkldnn_convolution mps_convolution nnpack_spatial_convolution
    slow_conv2d_forward slow_conv3d slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d
    thnn_conv2d prim::mkldnn_convolution prepacked::conv2d_clamp_run quantized::conv1d
    quantized::conv2d quantized::conv3d quantized::conv1d_relu quantized::conv2d_relu
    quantized::conv3d_relu quantized::conv1d_dynamic quantized::conv2d_dynamic
    quantized::conv3d_dynamic quantized::conv2d_add quantized::conv2d_add_relu""": _convolution(
        arg("transposed", False)
    ),
    """conv_transpose1d conv_transpose2d conv_transpose3d cudnn_convolution_transpose
    miopen_convolution_transpose mps_convolution_transpose slow_conv_transpose2d
    slow_conv_transpose3d prepacked::conv2d_transpose_clamp_run quantized::conv_transpose1d
    quantized::conv_transpose2d quantized::conv_transpose3d quantized::conv_transpose1d_dynamic
    quantized::conv_transpose2d_dynamic quantized::conv_transpose3d_dynamic""": _convolution(True),
    "conv_tbc": Product("out0 * {weight}[:2]", category=Category.CONVOLUTION),
    """scaled_dot_product_attention scaled_dot_product_attention_math
    scaled_dot_product_attention_math_for_mps scaled_dot_product_flash_attention
    scaled_dot_product_flash_attention_for_cpu scaled_dot_product_efficient_attention
    scaled_dot_product_cudnn_attention scaled_dot_product_fused_attention_overrideable
    triton_scaled_dot_attention flex_attention""": Attention(
        lambda op: "key" if op.has("key") else 1,
        queries=lambda op: f"out0[:-1] * {op.formula_name('query' if op.has('query') else 0)}[-1]",
        value=2,
        settings=_MASKS,
    ),
    "cudnn_attention_forward": _unless_ragged(Attention()),
    """flash_attention_forward efficient_attention_forward""": _unless_ragged(Attention(1, -3)),
    "multi_head_attention_forward": Attention(
        lambda op: "static_k" if op.has("static_k") else "key",
        lambda op: 1 if op.has("static_k") else 0,
        data="query",
        extra_keys=lambda op: op.has("bias_k") + op.flag(arg("add_zero_attn", False)),
        projections=_PROJECTIONS,
        settings=_MASKS,
    ),
    "native_multi_head_attention triton_multi_head_attention": Attention(
        projections=_PROJECTIONS, shapes=_same_shape, settings=_MASKS
    ),
    "transformer_encoder_layer_fwd": Attention(
        0,
        projections=(
            "in0[:-1] * ({qkv_weight} + {proj_weight} + {ffn_weight_1} + {ffn_weight_2})",
        ),
        shapes=_same_shape,
        settings=_MASKS,
    ),
    # A packed sequence has one row for each real step, so padding is not counted.
    "lstm gru rnn_tanh rnn_relu quantized_lstm quantized_gru": Recurrent(
        _matrices, shapes=_sequence_and_states, precision=_precision
    ),
    """lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell quantized_lstm_cell quantized_gru_cell
    quantized_rnn_tanh_cell quantized_rnn_relu_cell quantized::quantized_lstm_cell_dynamic
    quantized::quantized_gru_cell_dynamic quantized::quantized_rnn_tanh_cell_dynamic
    quantized::quantized_rnn_relu_cell_dynamic""": Recurrent(
        _matrices, shapes=_states, precision=_precision
    ),
    "cudnn_rnn miopen_rnn lstm_mps": Recurrent(_matrices),
    "mkldnn_rnn_layer": Recurrent((1, 2)),
    "grad backward dist_backward": Uncounted("the backward pass that gives it is not in the graph"),
    "unpack_dual": Uncounted("the products that give its tangent are not in the graph"),
    "stft": Uncounted(shapes=_spectrogram, dtype=_spectrogram_dtype),
    "istft": Uncounted(
        shapes=_signal, dtype=lambda op: _fourier_dtype(op, op.flag(arg("return_complex", False)))
    ),
    **{
        f"fft_{name}{axes}": _fourier(name + axes)
        for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for axes in ("", "2", "n")
    },
    "inverse linalg_inv cholesky linalg_cholesky": Uncounted(
        shapes=_same_shape, dtype=lambda op: op.tensor(0).dtype
    ),
    """cholesky_inverse cholesky_solve cholesky_solve_helper det eig geqrf
    linalg_cholesky_ex linalg_cond linalg_det linalg_eig linalg_eigh linalg_eigvals
    linalg_eigvalsh linalg_householder_product linalg_inv_ex linalg_ldl_factor
    linalg_ldl_factor_ex linalg_ldl_solve linalg_lstsq linalg_lu linalg_lu_factor
    linalg_lu_factor_ex linalg_lu_solve linalg_matrix_exp linalg_matrix_rank linalg_pinv linalg_qr
    linalg_matrix_sqrth linalg_polar cudnn_attention_forward_no_dropout_inplace
    linalg_slogdet linalg_solve linalg_solve_ex linalg_solve_triangular linalg_svd linalg_svdvals
    linalg_tensorinv linalg_tensorsolve lobpcg logdet lstsq lu lu_solve lu_with_info matrix_exp
    nuclear_norm orgqr ormqr orthogonal pca_lowrank pinverse qr slogdet solve spsolve svd
    svd_lowrank symeig triangular_solve trilinear prims::svd cslt_sparse_mm cslt_sparse_mm_search
    sparse_semi_structured_addmm sparse_semi_structured_linear sparse_semi_structured_mm foreach_mm
    flash_attention_forward_no_dropout_inplace fft_c2c fft_c2r fft_r2c prims::fft_c2c
    prims::fft_c2r prims::fft_r2c cdist_backward pdist_backward conv_tbc_backward
    convolution_backward convolution_backward_overrideable convolution_double_backward
    mps_convolution_backward mps_convolution_transpose_backward slow_conv2d_backward
    linear_backward matmul_backward matrix_exp_backward mkldnn_linear_backward
    mkldnn_linear_backward_input mkldnn_linear_backward_weights sparse_mm_reduce_impl_backward
    affine_grid_generator_backward cudnn_affine_grid_generator_backward cudnn_rnn_backward
    miopen_rnn_backward lstm_mps_backward mkldnn_rnn_layer_backward cudnn_attention_backward
    efficient_attention_backward flash_attention_backward
    scaled_dot_product_cudnn_attention_backward scaled_dot_product_efficient_attention_backward
    scaled_dot_product_flash_attention_backward scaled_dot_product_flash_attention_for_cpu_backward
    scaled_dot_product_fused_attention_overrideable_backward""": Uncounted(),
}
