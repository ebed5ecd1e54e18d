"""PyTorch's elementwise ops and reductions, with its rules for their dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from exporter.ir import Category, Shape, Tensor
from exporter.ops import (
    Activation,
    Elementwise,
    Entry,
    GatedActivation,
    Normalization,
    Op,
    OpKind,
    Quantization,
    Reduction,
    SameShape,
    TopK,
    Uncounted,
    broadcast,
    choice,
    elements,
    known,
)
from exporter.readers.aten.ops.arguments import arg, is_given

_ORDER = """bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64
    complex128""".split()  # noqa: SIM905
_MIXED = {("uint8", "int8"): "int16", ("float16", "bfloat16"): "float32"}
_OF_NUMBERS = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}
_NUMBERS = ("input", "other", "exponent", "min", "max", "a", "b")
"""The arguments that may be Python's numbers and still take part in the arithmetic."""


def _family(dtype: str) -> int:
    return sum(_ORDER.index(dtype) >= _ORDER.index(x) for x in ("uint8", "float16", "complex64"))


def promoted(op: Op) -> str | None:
    """Return the dtype of a result. A scalar decides it only if it is of a higher family."""
    if op.node.op.endswith("_"):
        return op.tensor(0).dtype
    names = op.node.input_names
    tensors = [op.tensor(each) for each in op.given() if names[each : each + 1] != ("condition",)]
    numbers = (_OF_NUMBERS.get(type(op.node.attrs.get(name))) for name in _NUMBERS)
    if len(dtypes := {each.dtype for each in tensors}) > 1 and any(
        each.shape is None for each in tensors
    ):
        return None
    if len(dtypes) == 1 and not dtypes <= set(_ORDER):
        return dtypes.pop()
    result = None
    for group in (
        {known(each.dtype) for each in tensors if each.shape != ()},
        {known(each.dtype) for each in tensors if each.shape == ()},
        set(filter(None, numbers)),
    ):
        ordered = sorted(group, key=_ORDER.index)
        if ordered and (result is None or _family(ordered[-1]) > _family(result)):
            result = _MIXED.get((ordered[-2:][0], ordered[-1]), ordered[-1])
    return result


def _real(op: Op) -> str:
    dtype = known(promoted(op))
    return "float32" if dtype in _ORDER and _family(dtype) < 2 else dtype


def _magnitude(op: Op) -> str | None:
    dtype = op.tensor(0).dtype
    return {"complex64": "float32", "complex128": "float64"}.get(dtype or "", dtype)


def _summed(op: Op) -> str:
    dtype = known(op.tensor(0).dtype)
    return "int64" if _family(dtype) < 2 else dtype


class Arithmetic(Elementwise):
    """An elementwise op, of which an operand may be a number among the attributes."""

    def output_dtype(self, op: Op) -> str | None:
        """Promote the operands."""
        return promoted(op)

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Apply the function."""
        attrs = op.node.attrs
        if attrs.get("alpha", 1) != 1 or op.has("alpha"):
            return ()
        operands = [op.tensor(each) for each in op.given()]
        for name in _NUMBERS:
            if isinstance(number := attrs.get(name), int | float):
                literal = Tensor(_OF_NUMBERS[type(number)], (), (number,))
                operands.insert(0 if name in ("input", "a") else len(operands), literal)
        if op.node.op == "rsub":
            operands.reverse()
        columns = [elements.broadcast_to(each, shapes[0]) for each in operands]
        function = op.text(self.function)
        return [[elements.apply(function, row) for row in zip(*columns, strict=True)]]


def _test(function: str | None = None) -> Arithmetic:
    return Arithmetic(function, dtype="bool")


def _reduction(function: str | None = None, dtype: Any = None) -> Reduction:
    return Reduction(arg("dim axis", ()), arg("keepdim keepdims", False), function, dtype=dtype)


def _extreme(function: str) -> Entry:
    """`max` compares two operands, or else reduces one."""
    pairwise, reduction = Arithmetic(function), _reduction(function, (None, "int64"))
    return lambda op: pairwise if is_given(op, "other") or is_given(op, "b") else reduction


def _norm(op: Op) -> OpKind:
    """Leave out the nuclear and spectral norms of a matrix, which need its singular values."""
    order = op.node.attrs.get("ord", op.node.attrs.get("p"))
    is_matrix_norm = op.node.op == "linalg_matrix_norm"
    axes = arg("dim", (-2, -1) if is_matrix_norm else ())
    if order in (2, -2) and op.node.op != "norm":
        order = "nuc" if (len(op.wholes(axes)) or len(op.shape(0))) == 2 else order
    dtype = arg("dtype", _magnitude)
    return Uncounted() if order == "nuc" else Reduction(axes, arg("keepdim", False), dtype=dtype)


def _loss(op: Op) -> list[Shape]:
    if op.get(arg("reduction", "mean")) not in ("none", 0) and op.get(arg("reduce", True)):
        return [()]
    return []


def _where(op: Op) -> list[Shape]:
    """With nothing but a condition, it is `nonzero`."""
    return [broadcast(map(op.shape, op.given()))] if is_given(op, "other") else []


_STATISTICS = ("running_mean", "running_var", "mean", "var")

ARITHMETIC: dict[str, Entry] = {
    "add": Arithmetic("add"),
    "sub subtract rsub": Arithmetic("subtract"),
    "mul multiply": Arithmetic("multiply"),
    "div divide true_divide truediv": Arithmetic(
        lambda op: "floor_divide" if op.get(arg("rounding_mode", None)) == "floor" else "divide",
        dtype=lambda op: promoted(op) if is_given(op, "rounding_mode") else _real(op),
    ),
    "floor_divide floordiv": Arithmetic("floor_divide"),
    "remainder mod": Arithmetic("remainder"),
    "maximum sym_max clamp_min": Arithmetic("maximum"),
    "minimum sym_min clamp_max": Arithmetic("minimum"),
    "neg negative": Arithmetic("negate"),
    "abs absolute": Arithmetic("abs", dtype=_magnitude),
    "floor": Arithmetic("floor"),
    "ceil": Arithmetic("ceil"),
    "and": Arithmetic(lambda op: "and" if promoted(op) == "bool" else None),
    "or": Arithmetic(lambda op: "or" if promoted(op) == "bool" else None),
    """pow fmod fmax fmin xor invert lshift rshift bitwise_and bitwise_or bitwise_xor
    bitwise_not bitwise_left_shift bitwise_right_shift lerp addcmul addcdiv
    square sign sgn round trunc fix frac nan_to_num positive gcd lcm heaviside hypot nextafter
    logaddexp logaddexp2 add_relu quantized::add quantized::add_relu quantized::add_scalar
    quantized::add_scalar_relu quantized::mul quantized::mul_relu quantized::mul_scalar
    quantized::mul_scalar_relu""": Arithmetic(),
    "clamp clip quantized::clamp": Arithmetic(settings=("min", "max")),
    """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan asin acos atan atan2
    sinh cosh asinh acosh atanh arcsin arccos arctan arctan2 erf erfc erfinv lgamma digamma logit
    sinc xlogy deg2rad rad2deg copysign special_erf special_erfc special_expit special_logit
    special_expm1 special_log1p special_ndtr""": Arithmetic(dtype=_real),
    "eq": _test("equal"),
    "ne not_equal": _test("not_equal"),
    "lt less": _test("less"),
    "le less_equal": _test("less_equal"),
    "gt greater": _test("greater"),
    "ge greater_equal": _test("greater_equal"),
    "logical_and": _test("and"),
    "logical_or": _test("or"),
    "logical_not not sym_not": _test("not"),
    "logical_xor isnan isinf isfinite isposinf isneginf isclose signbit": _test(),
    "where": Arithmetic(shapes=_where, dtype=lambda op: promoted(op) if _where(op) else "int64"),
    "masked_fill": Elementwise(),
    "complex polar": Elementwise(
        dtype=choice(promoted, {"float32": "complex64", "float64": "complex128"})
    ),
    "real imag angle": SameShape(dtype=_magnitude),
    """dropout dropout1d dropout2d dropout3d feature_dropout alpha_dropout feature_alpha_dropout
    quantized::dropout conj resolve_conj resolve_neg bernoulli""": SameShape(),
    "native_dropout": SameShape(dtype=(None, "bool")),
    "tril triu fill zero uniform fill_diagonal exponential renorm": SameShape(
        category=Category.OTHER
    ),
    "sigmoid tanh": Activation(dtype=_real),
    """relu relu6 leaky_relu prelu prelu_kernel rrelu elu selu celu gelu silu mish hardsigmoid
    hardswish hardtanh hardshrink softshrink tanhshrink softplus softsign log_sigmoid threshold
    gumbel_softmax masked_softmax quantized::relu6 quantized::leaky_relu quantized::prelu
    quantized::elu quantized::celu quantized::hardswish quantized::sigmoid quantized::softmax
    quantized::threshold""": Activation(),
    "softmax log_softmax softmin safe_softmax": Activation(dtype=arg("dtype", None)),
    "glu": GatedActivation(arg("dim", -1)),
    """batch_norm native_batch_norm native_batch_norm_legit native_batch_norm_legit_no_training
    native_batch_norm_legit_functional batch_norm_no_update batch_norm_with_update
    batch_norm_impl_index cudnn_batch_norm instance_norm layer_norm native_layer_norm group_norm
    native_group_norm rms_norm fused_rms_norm local_response_norm normalize weight_norm
    weight_norm_interface quantized::batch_norm quantized::batch_norm1d quantized::batch_norm2d
    quantized::batch_norm3d quantized::batch_norm_relu quantized::batch_norm1d_relu
    quantized::batch_norm2d_relu quantized::batch_norm3d_relu quantized::layer_norm
    quantized::group_norm quantized::instance_norm""": Normalization(
        statistics=_STATISTICS, dtype=lambda op: [op.tensor(0).dtype]
    ),
    "quantize_per_tensor quantize_per_channel quantize_per_tensor_dynamic": Quantization(
        dtype=arg("dtype")
    ),
    """quantized_decomposed::quantize_per_tensor
    quantized_decomposed::quantize_per_channel quantized_decomposed::quantize_per_token
    quantized_decomposed::quantize_per_channel_group""": Quantization(dtype=arg("dtype")),
    """dequantize quantized_decomposed::dequantize_per_tensor
    quantized_decomposed::dequantize_per_channel quantized_decomposed::dequantize_per_token
    quantized_decomposed::dequantize_per_channel_group""": Quantization(
        dtype=arg("out_dtype output_dtype", "float32")
    ),
    """fake_quantize_per_tensor_affine fake_quantize_per_channel_affine
    fake_quantize_learnable_per_tensor_affine fake_quantize_learnable_per_channel_affine
    fused_moving_avg_obs_fake_quant""": Quantization(dtype=lambda op: op.tensor(0).dtype),
    "torchao::quantize_affine torchao::dequantize_affine": Quantization(dtype=arg("output_dtype")),
    "sum nansum": _reduction("add", arg("dtype", _summed)),
    "prod": _reduction("multiply", arg("dtype", _summed)),
    "mean nanmean": _reduction(dtype=arg("dtype", None)),
    "var std var_mean std_mean amax amin aminmax": _reduction(),
    "logsumexp": _reduction(dtype=_real),
    "linalg_vector_norm frobenius_norm": _reduction(dtype=arg("dtype", _magnitude)),
    "argmax argmin count_nonzero": _reduction(dtype="int64"),
    "any all": _reduction(dtype=lambda op: "uint8" if op.tensor(0).dtype == "uint8" else "bool"),
    "median nanmedian": _reduction(dtype=(None, "int64")),
    "mode kthvalue": Reduction(arg("dim", -1), arg("keepdim", False), dtype=(None, "int64")),
    "max": _extreme("maximum"),
    "min": _extreme("minimum"),
    "norm linalg_norm linalg_matrix_norm": _norm,
    "cosine_similarity": Reduction(
        shapes=lambda op: [
            tuple(
                size
                for shape in [broadcast([op.shape(0), op.shape(1)])]
                for axis, size in enumerate(shape)
                if axis != op.axis(arg("dim", 1), len(shape))
            )
        ]
    ),
    "cumsum cumprod": SameShape(category=Category.REDUCTION, dtype=arg("dtype", _summed)),
    "logcumsumexp cummax cummin sort": SameShape(
        category=Category.REDUCTION, dtype=(None, "int64")
    ),
    "argsort": SameShape(category=Category.REDUCTION, dtype="int64"),
    "topk": TopK(arg("k"), arg("dim", -1), dtype=(None, "int64")),
    """cross_entropy_loss nll_loss_nd mse_loss l1_loss smooth_l1_loss huber_loss kl_div
    binary_cross_entropy binary_cross_entropy_with_logits""": OpKind(shapes=_loss),
}
