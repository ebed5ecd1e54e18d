"""Arrays with their channels elsewhere, since one model may take NCHW and another NHWC."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from exporter.ir import Shape


def channel_moves(array: Any) -> list[Any]:
    """Return an array with its channels moved last, as NCHW to NHWC, and with them moved first."""
    return [np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)] if array.ndim > 2 else []


def has_channels(array: Any) -> bool:
    """Tell an input that may be an image or a signal."""
    return bool(array.ndim > 2 and (array.dtype.kind == "f" or array.dtype == np.uint8))


def layouts(array: Any, shape: Shape) -> Iterator[Any]:
    """Yield an input as it is and with its channels moved, as far as those fit a shape."""
    for each in [array, *channel_moves(array)] if has_channels(array) else [array]:
        sizes = zip(shape or (), each.shape, strict=False)
        is_same = all(a == b or not isinstance(a, int) for a, b in sizes)
        if shape is None or (len(shape) == each.ndim and is_same):
            yield each
