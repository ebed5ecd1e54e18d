"""The output shapes of convolution and pooling, in stored order: `(W, H, C)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from exporter.readers.cntk.model import Dims, StoredShape

T = TypeVar("T")

_GLOBAL_WINDOW = (-2,)


def convolution(settings: dict[str, Any], kernel: Dims, operand: Dims) -> Dims | None:
    """Return the shape of a convolution. The kernel's last axis counts the feature maps."""
    rank = len(operand)
    if len(kernel) != rank + 1 or None in kernel[: rank - 1]:
        return None
    if settings["transpose"]:
        return _transposed(settings, kernel, operand)
    # The last axis slides too. Usually the window covers it, and leaves one position.
    depth = kernel[-2] and kernel[-2] * settings.get("groups", 1)
    *sizes, positions = _slide(settings, (*kernel[:-2], depth), operand)
    return (*sizes, positions and kernel[-1] and positions * kernel[-1])


def pooling(settings: dict[str, Any], operand: Dims) -> Dims:
    """Return the shape of a pooling. Axes beyond the window and strides pass through."""
    window = settings["poolingWindowShape"].dims
    if window == _GLOBAL_WINDOW:
        return (*(1 for _ in operand[:-1]), operand[-1])
    window += (1,) * (len(settings["strides"].dims) - len(window))
    return (*_slide(settings, window, operand), *operand[len(window) :])


def _slide(settings: dict[str, Any], window: Dims, operand: Dims) -> Dims:
    sizes: list[int | None] = []
    for axis, (extent, stride, padding) in enumerate(_geometry(settings, window)):
        size = operand[axis]
        if size is None or extent is None:
            sizes.append(None)
        else:
            room = size + padding - extent
            steps = -(-room // stride) if settings.get("ceilOutDim") else room // stride
            sizes.append(steps + 1 if room >= 0 else None)
    return tuple(sizes)


def _transposed(settings: dict[str, Any], kernel: Dims, operand: Dims) -> Dims:
    stated = settings.get("outputShape", StoredShape((0,))).dims
    if stated[0] not in (0, -2):
        return tuple(stated)
    # CNTK sizes a transposed convolution as if it were not dilated.
    geometry = _geometry({**settings, "dilation": StoredShape((1,))}, kernel[:-1])
    return tuple(
        size and extent and (size - 1) * stride + extent - padding
        for size, (extent, stride, padding) in zip((*operand[:-1], 1), geometry, strict=True)
    )


def _geometry(settings: dict[str, Any], window: Dims) -> list[tuple[int | None, int, int]]:
    """Return, for each axis of a window, its dilated extent, its stride and the padding."""

    def per_axis(key: str, default: int) -> list[int]:
        return _spread(settings[key].dims if key in settings else (), len(window), default)

    geometry = []
    for size, stride, dilation, lower, upper, is_automatic in zip(
        window,
        per_axis("strides", 1),
        per_axis("dilation", 1),
        per_axis("lowerPad", 0),
        per_axis("upperPad", 0),
        _spread(settings["autoPadding"], len(window), False),
        strict=True,
    ):
        extent = None if size is None or size < 1 else (size - 1) * dilation + 1
        geometry.append((extent, stride, extent - 1 if extent and is_automatic else lower + upper))
    return geometry


def _spread(given: Sequence[T], rank: int, default: T) -> list[T]:
    """Repeat a setting's last entry for the axes that it does not reach."""
    return [*given, *[given[-1] if given else default] * rank][:rank]
