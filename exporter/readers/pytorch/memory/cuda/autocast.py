"""CUDA's autocast, after the lists in PyTorch's `ATen/autocast_mode.h`.

The switch is that of the device on which the tensors really are, so nested regions work as ever.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import torch

from exporter.readers.pytorch.simulation.fake_tensors import mapped
from exporter.readers.pytorch.tracing.invocations import tensors_in
from exporter.readers.toolkit.patching import intercept

EVERYWHERE = frozenset(
    """conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution
    prelu addmm matmul mm linear addbmm baddbmm bmm linalg_vecdot""".split()  # noqa: SIM905
)
"""Every device casts these down, and keeps the casts of weights until the region ends."""

_DOWN = frozenset(
    """addmv addr einsum mv chain_matmul linalg_multi_dot lstm_cell gru_cell rnn_tanh_cell
    rnn_relu_cell lstm gru rnn_tanh rnn_relu scaled_dot_product_attention""".split()  # noqa: SIM905
)
_UP = frozenset(
    """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow square
    softplus layer_norm native_layer_norm rms_norm group_norm frobenius_norm nuclear_norm
    cosine_similarity poisson_nll_loss cosine_embedding_loss nll_loss nll_loss_nd
    hinge_embedding_loss kl_div l1_loss smooth_l1_loss huber_loss mse_loss margin_ranking_loss
    multilabel_margin_loss soft_margin_loss triplet_margin_loss multi_margin_loss
    binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp""".split()  # noqa: SIM905
)
_FLOAT32_RESULT = frozenset(
    """prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm linalg_norm
    sum norm""".split()  # noqa: SIM905
)
_WIDEST = frozenset(
    """addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put scatter_add""".split()  # noqa: SIM905
)
_CAST = (torch.float32, torch.float16, torch.bfloat16)
_SWITCHES = (
    "is_autocast_enabled",
    "set_autocast_enabled",
    "get_autocast_dtype",
    "set_autocast_dtype",
)


def cast(name: str, args: Any, kwargs: dict[str, Any], half: torch.dtype) -> tuple[Any, Any]:
    """Return the arguments with which CUDA's autocast would call a function."""
    everything = [args, list(kwargs.values())]
    dtypes = [each.dtype for each in tensors_in(everything) if each.dtype in _CAST]
    if not dtypes or kwargs.get("out") is not None:
        return args, kwargs
    if name in _DOWN or name == "tensordot":  # That one is made of a product.
        dtype = half
    elif name in _UP or "upsample_" in name:
        dtype = torch.float32
    elif name in _WIDEST:
        dtype = reduce(torch.promote_types, dtypes)
    else:
        is_given = any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values()))
        if name in _FLOAT32_RESULT and not is_given:
            return args, {**kwargs, "dtype": torch.float32}
        return args, kwargs
    args, values = mapped(everything, lambda x: x.to(dtype) if x.dtype in _CAST else x)
    return args, dict(zip(kwargs, values, strict=True))


@contextmanager
def switched_on(host: str) -> Iterator[None]:
    """Have `torch.autocast("cuda")` switch another device's autocast, even without a GPU."""

    def redirect(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not (args and isinstance(args[0], str)):  # CUDA is meant.
            args = ("cuda", *args)
        return original(host if args[0] == "cuda" else args[0], *args[1:], **kwargs)

    checks = [(torch.cuda.amp.common, "amp_definitely_not_available")]
    with ExitStack() as stack:
        if not torch.is_autocast_enabled(host):  # Take over the state of CUDA's.
            stack.callback(torch.set_autocast_enabled, host, False)
            stack.callback(torch.set_autocast_dtype, host, torch.get_autocast_dtype(host))
            torch.set_autocast_enabled(host, torch.is_autocast_enabled("cuda"))
            torch.set_autocast_dtype(host, torch.get_autocast_dtype("cuda"))
        stack.enter_context(intercept([(torch, name) for name in _SWITCHES], redirect))
        stack.enter_context(intercept([x for x in checks if hasattr(*x)], lambda *_: False))
        stack.enter_context(intercept([(torch.cuda, "is_bf16_supported")], lambda *_: True))
        yield
