"""Functions of JAX that multiply, each with its inputs and the MACs that reasoning gives."""

from functools import partial

from tests.support.needs import require

jax = require("jax")
jnp, lax = jax.numpy, jax.lax

LAYOUT = ("NHWC", "HWIO", "NHWC")


def _convolve(strides=(1, 1), padding="VALID", **settings):
    return partial(
        lax.conv_general_dilated,
        window_strides=strides,
        padding=padding,
        dimension_numbers=LAYOUT,
        **settings,
    )


def _transpose(stride, padding, **settings):
    return partial(lax.conv_transpose, strides=(stride, stride), padding=padding, **settings)


_IMAGE, _KERNEL = (2, 8, 8, 6), (3, 3, 6, 4)
_TAPS = 2 * 9 * 6 * 4
CONVOLUTIONS = {
    "valid": (_convolve(), _IMAGE, _KERNEL, _TAPS * 6 * 6),
    "same": (_convolve(padding="SAME"), _IMAGE, _KERNEL, _TAPS * 8 * 8),
    "same on a small map": (_convolve(padding="SAME"), (2, 2, 2, 6), _KERNEL, _TAPS * 2 * 2),
    "causal": (_convolve(padding=((2, 0), (2, 0))), _IMAGE, _KERNEL, _TAPS * 8 * 8),
    "strided": (_convolve((2, 2)), _IMAGE, _KERNEL, _TAPS * 3 * 3),
    "dilated": (_convolve(rhs_dilation=(2, 2)), _IMAGE, _KERNEL, _TAPS * 4 * 4),
    "grouped": (_convolve(feature_group_count=2), _IMAGE, (3, 3, 3, 4), _TAPS // 2 * 6 * 6),
    "batch groups": (_convolve(batch_group_count=2), _IMAGE, _KERNEL, _TAPS // 2 * 6 * 6),
    "transposed": (_transpose(2, "SAME"), _IMAGE, _KERNEL, _TAPS * 8 * 8),
    "transposed, stride one": (_transpose(1, "VALID"), _IMAGE, _KERNEL, _TAPS * 8 * 8),
    "transposed from a point": (_transpose(1, "VALID"), (2, 1, 1, 6), _KERNEL, _TAPS),
    "transposed, dilated": (
        _transpose(1, "VALID", rhs_dilation=(2, 2)),
        _IMAGE,
        _KERNEL,
        _TAPS * 8 * 8,
    ),
}
"""Each layer, the shapes of its image and kernel, and what PyTorch counts for it."""


def gradients(layer):
    """Return the layer's backward pass with its forward pass: three products of one size."""
    return jax.value_and_grad(lambda x, w: (layer(x, w) ** 2).sum(), argnums=(0, 1))


X, W = jnp.ones((2, 4)), jnp.ones((4, 4))
STEP = 2 * 4 * 4
FLOWS = {
    "scan": (lambda x, w: lax.scan(lambda h, _: (h @ w, None), x, length=5)[0], 5),
    "nested": (lambda x, w: lax.fori_loop(0, 3, lambda _, h: lax.map(lambda r: r @ w, h), x), 3),
    "while": (
        lambda x, w: lax.while_loop(lambda s: s[0] < 7, lambda s: (s[0] + 2, s[1] @ w), (0, x)),
        4,
    ),
    "cond": (lambda x, w: lax.cond(x.sum() > 0, lambda: x @ w, lambda: x @ w @ w), 2),
}
"""Loops and branches, with how often the costliest way through multiplies `X` by `W`."""
