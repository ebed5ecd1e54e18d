"""From an array to its statistics, in pieces that fit the processor's cache."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from exporter.ir import Statistics, Value
from exporter.ir.statistics import pooled

PIECE = 1 << 17
"""How many elements are measured at a time."""

MOSTLY_ZEROS = 0.9

_SAFE_TO_SQUARE = (1e-12, 1e12)


def record(value: Value, array: Any) -> None:
    """Add an array's statistics to a value's. One in a loop or a function is seen many times."""
    value.statistics = together(value.statistics, _of_array(array))


def record_gradient(value: Value, array: Any) -> None:
    """Add an array's statistics to those of a value's gradient."""
    value.gradient = together(value.gradient, _of_array(array))


def together(first: Statistics | None, second: Statistics | None) -> Statistics | None:
    """Pool two statistics, either of which may be missing."""
    return pooled([first, second]) if first and second else first or second


def _of_array(array: Any) -> Statistics | None:
    import numpy as np

    flat = np.asarray(array).ravel("K")
    if flat.dtype.kind not in "biufc" or not flat.size:
        return None
    pieces = (flat[start : start + PIECE] for start in range(0, flat.size, PIECE))
    real = map(np.abs, pieces) if flat.dtype.kind == "c" else pieces
    with np.errstate(all="ignore"):
        found = measure((x.astype(np.result_type(x, np.float32), copy=False) for x in real), np)
    return with_units(found, np.asarray(array))


def with_units(found: Statistics, array: Any) -> Statistics:
    """Count the live units of a NumPy or PyTorch array that is mostly zeros."""
    if array.ndim < 2 or not MOSTLY_ZEROS <= found.zero_share < 1:
        return found
    rows = (array.swapaxes(0, axis).reshape(array.shape[axis], -1) for axis in (-1, 1))
    return replace(found, units=tuple((len(x), int((x != 0).any(1).sum())) for x in rows))


def measure(pieces: Iterable[Any], library: Any) -> Statistics:
    """Return the statistics of vectors of 32- or 64-bit floats. `library` is NumPy or PyTorch."""
    return pooled([_of_piece(piece, library) for piece in pieces])


def _of_piece(piece: Any, library: Any) -> Statistics:
    elements = len(piece)
    if not elements:
        return Statistics(0)
    low, high = float(library.amin(piece)), float(library.amax(piece))
    if not (math.isfinite(low) and math.isfinite(high)):
        return replace(
            _of_piece(piece[library.isfinite(piece)], library),
            elements=elements,
            nans=int(library.count_nonzero(library.isnan(piece))),
            infinities=int(library.count_nonzero(piece == math.inf)),
            minus_infinities=int(library.count_nonzero(piece == -math.inf)),
        )
    if low == high:
        return Statistics(elements, low, high, low, zeros=0 if low else elements)
    zeros = elements - int(library.count_nonzero(piece)) if low <= 0 <= high else 0
    scale = max(-low, high)
    if _SAFE_TO_SQUARE[0] < scale < _SAFE_TO_SQUARE[1]:
        scale = 1.0
    else:
        piece = piece / scale
    mean = float(piece.sum()) / elements
    centred = piece - mean
    std = math.sqrt(float(library.dot(centred, centred)) / elements)
    return Statistics(elements, low, high, mean * scale, std * scale, zeros)
