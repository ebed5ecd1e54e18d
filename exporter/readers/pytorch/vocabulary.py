"""What PyTorch's op names mean. This module needs no PyTorch."""

from __future__ import annotations

from collections.abc import Mapping

from exporter.ir import Category, Scope
from exporter.readers.toolkit.categories import categorise


def words(text: str) -> frozenset[str]:
    """Return a set of names from a compact list."""
    return frozenset(text.split())


RESHAPES_IN_PLACE = words(
    "squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_ as_strided_ resize_ resize_as_"
)
"""These change a tensor, but none of its elements."""

UNINITIALISED = words("empty empty_like empty_strided new_empty new_empty_strided")

TEMPLATES = {
    **dict.fromkeys(("to", "type_as", "view_as", "reshape_as", "expand_as"), "other"),
    "new_tensor": "input",
}
"""The argument that lends only its shape or dtype. Like `x.shape`, it makes no edge."""

_NAMES = {
    Category.MATMUL: """addbmm addmv mv inner outer tensordot vdot grouped_mm scaled_mm
        linalg_matmul quantized::linear quantized::linear_relu quantized::linear_dynamic""",
    Category.CONVOLUTION: "quantized::conv1d quantized::conv2d quantized::conv2d_relu",
    Category.ATTENTION: """multi_head_attention_forward native_multi_head_attention flex_attention
        scaled_dot_product_flash_attention scaled_dot_product_flash_attention_for_cpu""",
    Category.RECURRENT: "rnn_tanh rnn_relu rnn_tanh_cell rnn_relu_cell mkldnn_rnn_layer",
    Category.NORMALIZATION: """local_response_norm native_batch_norm native_layer_norm
        native_group_norm native_batch_norm_legit_no_training native_batch_norm_legit_functional
        weight_norm""",
    Category.ACTIVATION: """log_sigmoid rrelu softmin gumbel_softmax threshold hardshrink
        softshrink tanhshrink""",
    Category.POOLING: """max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices
        lp_pool1d lp_pool2d lp_pool3d""",
    Category.ELEMENTWISE: """rsub floor_divide true_divide remainder fmod invert bitwise_and
        bitwise_or bitwise_not bitwise_xor clamp_min clamp_max lerp addcmul addcdiv log1p log2
        expm1 tan atan2 isnan isinf isfinite nan_to_num alpha_dropout native_dropout""",
    Category.REDUCTION: """max min median logsumexp cumprod count_nonzero linalg_norm
        linalg_vector_norm var_mean std_mean""",
    Category.MOVEMENT: """getitem setitem select narrow index index_select index_put index_copy
        take_along_dim masked_select t T mT movedim swapaxes flip roll unfold view_as reshape_as
        expand_as unsafe_view repeat_interleave split_with_sizes tensor_split hstack vstack
        pixel_shuffle pixel_unshuffle as_strided to to_copy type type_as float double half
        bfloat16 long int bool cpu cuda copy detach data alias view_write from_numpy""",
    Category.SHAPE: """zeros_like ones_like empty_like full_like rand_like randn_like randint_like
        new_zeros new_ones new_empty new_full sym_size sym_numel sym_stride""",
    Category.CONTROL: "branch while_loop map_impl",
}
_CATEGORIES = {name: category for category, names in _NAMES.items() for name in names.split()}


def category_of(op: str) -> Category:
    """Return an op's category, which its in-place and private forms share."""
    return categorise(op.strip("_"), _CATEGORIES)


def op_type(qualified_name: str) -> str:
    """Return an operator's name as users write it: `aten::add` is `add`, `my::add` stays."""
    name = qualified_name.removeprefix("aten::").removeprefix("higher_order::")
    return name.strip("_") if name.startswith("__") else name


def argument_name(name: str) -> str:
    """Return the documented name of an operator's argument."""
    return "input" if name == "self" else name


def repeated(scope: Scope, call: int) -> Scope:
    """Return the scope of a module's first, second or later call."""
    return scope if call == 1 else (*scope[:-1], f"{scope[-1]}_call{call}")


def classes_along(scope: Scope, classes: Mapping[Scope, str]) -> tuple[str, ...]:
    """Return a node's `scope_classes`, given the class of each module that is running."""
    return tuple(classes.get(scope[: level + 1], "") for level in range(len(scope)))
