"""The values of weights, from bytes in a file or from any framework's array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container
from typing import Any

import ml_dtypes  # noqa: F401 - Teaches NumPy `bfloat16` and the 8-bit floats.
import numpy as np

from exporter.errors import MalformedError, UnsupportedModelError
from exporter.ir.dtypes import is_quantised
from exporter.ir.weights import Weight
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.objects import is_instance


def stored_weight(
    file: ModelFile, start: int, size: int, dtype: str, shape: tuple[int, ...]
) -> Weight:
    """Return a weight in `size` little-endian bytes. One of a packed or odd dtype is its bytes."""
    if min(start, size, *shape) < 0 or start + size > len(file.data):
        raise MalformedError("a tensor lies outside the file")
    element = np.dtype(dtype if dtype in np.sctypeDict else "uint8")
    if element.kind in "OSUMm" or element.itemsize * math.prod(shape) != size:
        element, shape = np.dtype("uint8"), (size,)

    def read(first: int, end: int) -> Any:
        file.stream.seek(start + first * element.itemsize)  # Mapped pages would stay in memory.
        return np.frombuffer(file.stream.read((end - first) * element.itemsize), element)

    return Weight(dtype, shape, read)


def live_weight(name: str, array: Any) -> Weight:
    """Return a weight that is in memory."""
    dtype = str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.")
    is_torch = is_instance(array, "torch", "Tensor")
    if is_torch and array.is_meta:
        raise UnsupportedModelError(
            f"{name} is on the meta device, so it has no values to compare."
        )
    flat: list[Any] = []  # It may be a copy, so it is kept only from the first piece to the last.

    def read(first: int, end: int) -> Any:
        if not flat:
            flat.append((_dense(array) if is_torch else np.asarray(array)).reshape(-1))
        piece = (flat.pop() if end >= len(flat[0]) else flat[0])[first:end]
        if not is_torch:
            return piece
        is_narrow = piece.is_floating_point() and piece.element_size() < 4
        return (piece.float() if is_narrow else piece).numpy(force=True)

    return Weight(dtype, tuple(array.shape), read)


def is_learnable(dtype: str, elements: int) -> bool:
    """Tell a literal that may be a weight from a single number, a shape or an index."""
    return elements > 1 and ("float" in dtype or "complex" in dtype or is_quantised(dtype))


def unique_name(name: str, taken: Container[str]) -> str:
    """Return a name that no other weight has."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def _dense(tensor: Any) -> Any:
    return tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
