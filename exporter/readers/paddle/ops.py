"""What each of Paddle's ops is, in both kinds of program. Programs state their shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from exporter import ops
from exporter.ir import Category, Formula, Graph, Node, dims
from exporter.ops import Counters, Op, OpKind, attr, known, mark_unlearned, operand, steps_between


def base_type(op_type: str) -> str:
    """Return `batch_norm` for `pd_op.batch_norm_`: without the dialect or the in-place mark."""
    return op_type.rpartition(".")[2].removesuffix("_")


def is_pir(node: Node) -> bool:
    """Tell a PIR op, whose type has a dialect, from a legacy one."""
    return "." in node.op


def add_work(graph: Graph) -> None:
    """Say how each node is counted. A legacy `if` is two blocks, on a test and on its opposite."""
    TABLE.add_work(graph)
    mark_unlearned(graph, TABLE)
    choices: defaultdict[Node, list[Iterable[Node]]] = defaultdict(list)
    for node in reversed(list(graph.walk())):
        if node.op == "conditional_block" and (test := next(node.producers(), None)):
            negated = next(test.producers(), test) if test.op == "logical_not" else test
            choices[negated].append([x for body in node.bodies for x in body.graph.walk()])
    for branches in choices.values():
        ops.count_costliest(branches)


def _key(node: Node) -> str:
    if node.op == "sum":  # The legacy op of that name adds its operands.
        return "add_n"
    return node.op if node.op.startswith("custom_op.") else base_type(node.op)


def _setting(name: str, place: int) -> Callable[[Op], Any]:
    """Return what PIR takes as an operand. A legacy op's attribute gives way to any operand."""

    def find(op: Op) -> Any:
        if is_pir(op.node):
            return op.get(attr(name, operand(place)))
        return [None if op.node.inputs[1:] else each for each in op.listed(attr(name))]

    return find


def _statistic(slot: str, index: int) -> Callable[[Op], int | str]:
    """Return a running statistic. In PIR, they come second, or last in a fused op."""
    return lambda op: index + (-2 if "fused" in op.node.op else 1) if is_pir(op.node) else slot


def _channels(op: Op) -> int:
    return -1 if op.text(attr("data_format", attr("data_layout", ""))).endswith("C") else 1


def _gradient(forward: OpKind) -> OpKind:
    """Count the forward op once for each gradient. The incoming one is the last operand."""

    def formula(op: Op) -> Formula:
        count = sum(bool(each.shape) for each in op.node.outputs)
        return f"{count} * {op.text(forward.macs).replace('out0', op.formula_name(-1))}"

    return ops.Product(formula, category=Category.OTHER)


def _unpacked(op: Op) -> dict[int | str, int]:
    """Count a weight from the data and the output, whatever the bits that each value takes."""
    weight = "weight" if "weight" in op.node.input_names else 1
    features = op.output_shape()[-1]
    return {weight: op.whole(dims.multiply(op.shape(_data)[-1], features))}


def _data(op: Op) -> int | str:
    return "x" if "x" in op.node.input_names else 0


def _trips(op: Op) -> Formula | None:
    """Count a loop whose first operand is a test, which its body makes again."""
    (body,) = op.node.bodies
    loop, carried = Counters(op, body, body), {each.feedback: each for each in body.bindings}
    results = [loop.result(body, index) for index in range(len(body.graph.outputs))]
    (again,) = (each for index, each in enumerate(results) if index not in carried)
    test, (start, limit) = loop.arithmetic(op.node.inputs[op.position(0)])
    next_test, (stepped, next_limit) = loop.arithmetic(again)
    if not (stepped and test == next_test == "less"):
        return None
    stepped = op.table.source_of(stepped)
    counter = known(carried.get(results.index(stepped)))
    first, end = loop.number(start), loop.number(limit)
    if (first, end) != (loop.initial(counter), loop.fixed(next_limit, body)):
        return None
    is_own = loop.binding(stepped.producer.inputs[0], body) == counter
    step = (is_own and _increment(Op(stepped.producer, op.table))) or loop.step(counter)
    trips = steps_between(first, end, step)
    return None if trips is None else str(trips)


def _increment(op: Op) -> int | None:
    """Return the step of `i + 1`, which Paddle writes as a scaling, or of `increment`."""
    name, attrs = base_type(op.node.op), op.node.attrs
    if name == "scale":
        step = attrs.get("bias") if op.listed(operand(1, attr("scale"))) == (1,) else None
    else:
        step = attrs.get("step", attrs.get("value")) if name == "increment" else None
    return int(step) if isinstance(step, float) and step.is_integer() else None


_BATCH_NORM = ops.Normalization(statistics=[_statistic("Mean", 0), _statistic("Variance", 1)])
_CONVOLUTION = ops.Convolution(channel_axis=_channels)
_TRANSPOSED = ops.Convolution(channel_axis=_channels, kernel="IO*", transposed=True)
_FLATTENED = ops.Contraction(lambda op: range(op.whole(attr("y_num_col_dims", 1))), data=1)

_WITHOUT_PRODUCTS: dict[str, OpKind] = {
    "embedding c_embedding lookup_table lookup_table_v2": ops.Embedding(),
    "batch_norm sync_batch_norm fused_batch_norm_act fused_bn_add_activation": _BATCH_NORM,
    """layer_norm group_norm instance_norm rms_norm lrn norm
    affine_channel fast_ln fast_rms_norm
    fused_rms_norm_ext fused_bias_residual_layernorm fused_bias_dropout_residual_layer_norm
    skip_layernorm""": ops.Normalization(),
    """relu relu6 brelu leaky_relu prelu elu selu celu gelu silu swish mish sigmoid logsigmoid
    hard_sigmoid hardsigmoid hard_swish hardswish hardtanh hardshrink softshrink tanh tanh_shrink
    stanh softmax log_softmax softplus softsign thresholded_relu swiglu rrelu
    gumbel_softmax""": ops.Activation(),
    """pool2d pool3d max_pool2d_with_index max_pool3d_with_index
    lp_pool2d""": ops.Pooling(channel_axis=_channels),
    """quantize_linear dequantize_linear weight_quantize weight_dequantize dequantize_abs_max
    moving_average_abs_max_scale fake_quantize_abs_max
    fake_quantize_range_abs_max fake_quantize_moving_average_abs_max fake_dequantize_max_abs
    fake_quantize_dequantize_abs_max fake_quantize_dequantize_moving_average_abs_max
    fake_channel_wise_quantize_abs_max fake_channel_wise_dequantize_max_abs
    fake_channel_wise_quantize_dequantize_abs_max""": ops.Quantization(),
    "add elementwise_add": ops.Elementwise("add"),
    "subtract elementwise_sub": ops.Elementwise("subtract"),
    "less_than": ops.Comparison("less"),
    """add_n multiply divide floor_divide remainder maximum minimum fmax fmin pow elementwise_mul
    elementwise_div elementwise_floordiv elementwise_mod elementwise_max elementwise_min
    elementwise_pow scale increment abs exp expm1 log log1p log2 log10 sqrt rsqrt square reciprocal
    erf sin cos tan asin acos atan atan2 sinh cosh floor ceil round trunc sign clip where asinh
    acosh atanh erfinv logit lgamma digamma rint copysign heaviside trunc_divide bitwise_left_shift
    bitwise_right_shift real imag conj angle complex masked_fill lerp dropout equal not_equal
    less_equal greater_than greater_equal logical_and logical_or logical_not logical_xor bitwise_and
    bitwise_or bitwise_not bitwise_xor isfinite isnan isinf isclose tril triu tril_triu
    fused_dropout_add fused_softmax_mask fused_rotary_position_embedding""": ops.Elementwise(),
    """sum mean mean_all max min amax amin prod all any argmax argmin arg_max arg_min reduce_sum
    reduce_mean reduce_max reduce_min reduce_prod reduce_all reduce_any p_norm frobenius_norm
    squared_l2_norm logsumexp var variance std median cumsum cumprod cummax cummin logcumsumexp
    nansum nanmedian kthvalue mode max_with_index min_with_index l1_norm dist trace allclose
    equal_all""": ops.Reduction(),
    "topk top_k top_k_v2": ops.TopK(_setting("k", 1), attr("axis", -1)),
    """reshape reshape2 flatten flatten2 flatten_contiguous_range squeeze squeeze2 unsqueeze
    unsqueeze2 view_shape""": ops.View(),
    """transpose transpose2 pixel_shuffle pixel_unshuffle channel_shuffle
    shuffle_channel""": ops.Rearrangement(),
    "assign assign_out share_data memcpy memcpy_d2h memcpy_h2d depend c_identity": ops.Identity(),
    "cast": ops.Cast(),
    "concat": ops.Concat(
        attr("axis", operand(-1)),
        shapes=lambda op: ops.Concat(
            attr("axis", operand(-1)), slice(-1 if is_pir(op.node) else None)
        ).output_shapes(op),
    ),
    "stack": ops.Stack(attr("axis", 0)),
    "unstack unbind": ops.Unstack(attr("axis", 0)),
    "split split_with_num": ops.Split(_setting("axis", -1), None),
    "slice": ops.Slice(
        _setting("starts", 1), _setting("ends", 2), 1, attr("axes"), None, attr("decrease_axis", ())
    ),
    "strided_slice": ops.Slice(
        _setting("starts", 1), _setting("ends", 2), _setting("strides", 3), attr("axes")
    ),
    "gather index_select": ops.Gather(operand(2, attr("axis", attr("dim", 0)))),
    "gather_nd": ops.GatherND(),
    "tile": ops.Tile(_setting("repeat_times", 1)),
    "expand expand_v2 expand_as expand_as_v2 masked_select repeat_interleave": ops.Movement(),
    """bilinear_interp nearest_interp bicubic_interp linear_interp trilinear_interp
    bilinear_interp_v2 nearest_interp_v2 bicubic_interp_v2 linear_interp_v2
    trilinear_interp_v2 pad2d pad3d""": ops.Resize(channel_axis=_channels),
    "pad": ops.Pad(attr("paddings"), paired=True),
    "shape shape64 numel size": ops.Other(category=Category.SHAPE),
    """one_hot one_hot_v2 argsort flip roll scatter scatter_nd_add set_value set_value_with_tensor
    index_put index_add index_sample take_along_axis put_along_axis grid_sample grid_sampler unfold
    temporal_shift full_like fill_any_like fill_zeros_like zeros_like ones_like empty_like
    full_batch_size_like fill_constant_batch_size_like sequence_mask label_smooth cross_entropy
    cross_entropy2 cross_entropy_with_softmax softmax_with_cross_entropy bce_loss nll_loss
    sigmoid_cross_entropy_with_logits huber_loss kldiv_loss log_loss warpctc yolo_box
    clip_by_norm reverse fill fill_diagonal index_elementwise_put hinge_loss
    margin_cross_entropy c_softmax_with_cross_entropy check_numerics searchsorted""": ops.Other(
        keeps_axes=True
    ),
    """full full_int_array full_with_tensor fill_constant assign_value zeros ones empty eye arange
    range linspace meshgrid uniform uniform_random gaussian gaussian_random randint randperm seed
    truncated_gaussian_random bernoulli multinomial nonzero where_index unique nms matrix_nms
    multiclass_nms multiclass_nms2 multiclass_nms3 prior_box box_coder roi_align roi_pool
    generate_proposals generate_proposals_v2 distribute_fpn_proposals accuracy auc print assert
    create_array array_read array_write array_length array_to_tensor read_from_array write_to_array
    lod_array_length tensor_array_to_tensor slice_array_dense set_parameter shadow_output combine
    stack_create tuple_push tuple_pop has_elements check_finite_and_unscale update_loss_scaling
    all_reduce all_gather c_allreduce_sum c_broadcast sgd momentum merged_momentum lars_momentum
    adam adamw merged_adam fused_adam adamax adagrad decayed_adagrad adadelta rmsprop lamb nadam
    radam rprop asgd ftrl dpsgd maxout unpool unpool3d fractional_max_pool2d fractional_max_pool3d
    fold frame overlap_add crop diag diag_embed diagonal as_strided as_real as_complex view_dtype
    broadcast_tensors index_elementwise_get repeat_interleave_with_tensor_index range_v2 logspace
    tril_indices triu_indices bincount histogram unique_consecutive poisson exponential is_empty
    array_pop slice_array create_array_like add_n_array gather_tree beam_search beam_search_decode
    top_p_sampling viterbi_decode crf_decoding ctc_align segment_pool sequence_pool sequence_expand
    sequence_softmax im2sequence anchor_generator box_clip collect_fpn_proposals psroi_pool
    yolo_loss fused_bias_act all_to_all reduce_scatter broadcast c_concat
    mp_allreduce_sum""": ops.Other(),
    "select_input select_output": ops.Control(),
}

TABLE = ops.OpTable(
    {
        **_WITHOUT_PRODUCTS,
        " ".join(
            f"{name}_grad" for names in _WITHOUT_PRODUCTS for name in names.split()
        ): ops.Other(keeps_axes=True),
        "matmul matmul_v2 legacy_matmul bmm mv fused_gemm_epilogue": ops.MatMul(1, None, None),
        "mul matmul_with_flatten": _FLATTENED,
        "fc": ops.Linear(axis=attr("in_num_col_dims", 1)),
        "linear linear_v2": ops.Linear(),
        "weight_only_linear llm_int8_linear": ops.Linear(
            data=_data, settings=["weight_scale", 3], packed=_unpacked
        ),
        "dot": ops.Contraction([-1]),
        "addmm baddbmm": ops.MatMul(data=1, right=2),
        "bilinear": ops.Product("out0 * in2[1:]"),
        "einsum": ops.Einsum(attr("equation")),
        "conv2d conv3d depthwise_conv2d fused_conv2d_add_act": _CONVOLUTION,
        "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose": _TRANSPOSED,
        "deformable_conv": ops.Convolution(weight=lambda op: 2 if is_pir(op.node) else 1),
        "flash_attn memory_efficient_attention": ops.Attention(key_axes=1),
        "rnn": ops.Recurrent(),
        "matmul_grad matmul_v2_grad bmm_grad": _gradient(ops.MatMul(1, None, None)),
        "mul_grad": _gradient(_FLATTENED),
        "conv2d_grad conv3d_grad depthwise_conv2d_grad": _gradient(_CONVOLUTION),
        "conv2d_transpose_grad conv3d_transpose_grad": _gradient(_TRANSPOSED),
        "if conditional_block conditional_block_grad": ops.Branch(),
        "while": ops.Loop(trips=_trips),
        "while_grad recurrent recurrent_grad": ops.Loop(),
    },
    _key,
)
