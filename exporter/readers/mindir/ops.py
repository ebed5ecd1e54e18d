"""What we know of MindSpore's primitives."""

from __future__ import annotations

from exporter.ir import Category
from exporter.readers.toolkit.categories import categorise

_BY_CATEGORY = {
    Category.CONVOLUTION: "Conv2DPadding Conv3DPadding Conv2DBackpropInput DepthwiseConv2dNative",
    Category.ATTENTION: "FlashAttentionScore PromptFlashAttention IncreFlashAttention",
    Category.RECURRENT: "DynamicRNN DynamicGRUV2",
    Category.ACTIVATION: "HSwish HSigmoid FastGeLU",
    Category.ELEMENTWISE: "Muls Divs AddScalar SubScalar",
    Category.MOVEMENT: "TensorMove SplitTensor SplitWithSize GatherD GatherNd TupleToTensor",
    Category.SHAPE: "TensorShape DynamicShape ZerosLike OnesLike",
}
_CATEGORIES = {op: category for category, ops in _BY_CATEGORY.items() for op in ops.split()}

# Most primitives take their settings as operands, which the file does not name. `_` is a tensor.
_SIGNATURES = {
    "MatMul BatchMatMul": "_ _ transpose_a transpose_b",
    "BiasAdd": "_ _ data_format",
    "BatchNorm": "_ _ _ _ _ is_training epsilon momentum data_format",
    "BatchNormExt": "_ _ _ _ _ training momentum epsilon",
    "LayerNorm": "_ _ _ begin_norm_axis begin_params_axis epsilon",
    "LayerNormExt": "_ normalized_shape _ _ eps",
    "GroupNorm": "_ num_groups _ _ eps",
    "RmsNorm": "_ _ epsilon",
    "Conv2DExt Conv2DPadding": "_ _ _ stride padding dilation groups",
    "Convolution": "_ _ _ stride padding dilation transposed output_padding groups",
    "ConvTranspose2D": "_ _ _ stride padding output_padding groups dilation",
    "AvgPool": "_ kernel_size strides pad_mode data_format",
    "Embedding": "_ _ padding_idx max_norm norm_type scale_grad_by_freq",
    "Dropout": "_ keep_prob seed0 seed1",
    "Softmax LogSoftmax Concat ExpandDims Squeeze": "_ axis",
    "Split": "_ axis output_num",
    "SplitTensor": "_ split_size dim",
    "Reshape BroadcastTo": "_ shape",
    "Transpose": "_ dims",
    "TransposeExtView": "_ dim0 dim1",
    "FlattenExt": "_ start_dim end_dim",
    "StackExt": "_ dim",
    "Cast": "_ type_id",
    "Gather": "_ _ axis batch_dims",
    "StridedSlice": """_ begin end strides begin_mask end_mask ellipsis_mask new_axis_mask
        shrink_axis_mask""",
    "ReduceMean ReduceMax ReduceMin ReduceProd": "_ axis keep_dims",
    "ReduceSum": "_ axis keep_dims skip_mode",
    "SumExt MeanExt": "_ dim keepdim type_id",
    "ArgMaxExt": "_ dim keepdim",
}
_SETTINGS = {op: names.split() for ops, names in _SIGNATURES.items() for op in ops.split()}

INTERNAL_SETTINGS = frozenset({"input_names", "output_names", "side_effect_propagate"})

STATISTICS = ("moving_mean", "moving_variance", "running_mean", "running_var")
"""How the names of stored tensors end that are not learned. The file does not mark them."""


def category(op: str) -> Category:
    """Return what a primitive does. The variants of `mindspore.mint` do as the plain ones."""
    return categorise(op.removesuffix("View").removesuffix("Ext"), _CATEGORIES)


def setting_names(op: str, operands: int) -> list[str | None]:
    """Return, for each operand, the setting that it is. Another release's signature gives none."""
    names = _SETTINGS.get(op, [])
    if len(names) != operands:
        return [None] * operands
    return [None if name == "_" else name for name in names]
