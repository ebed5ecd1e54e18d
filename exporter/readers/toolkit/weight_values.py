"""The values of weights, from bytes in a file or from any framework's array."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes  # noqa: F401 - Teaches NumPy `bfloat16` and the 8-bit floats.
import numpy as np

from exporter.errors import MalformedError, UnsupportedModelError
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
    if not is_instance(array, "torch", "Tensor"):
        flat: list[Any] = []

        def read(first: int, end: int) -> Any:
            flat[:] = flat if first else [np.asarray(array).reshape(-1)]
            return (flat.pop() if end >= flat[0].size else flat[0])[first:end]

        return Weight(dtype, tuple(array.shape), read)
    if array.is_meta:
        raise UnsupportedModelError(
            f"{name} is on the meta device, so it has no values to compare."
        )

    def read_tensor(first: int, end: int) -> Any:
        tensor = array.detach()
        if tensor.is_quantized or "strided" not in str(tensor.layout):
            tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        piece = tensor.reshape(-1)[first:end].cpu()
        return (
            piece.float() if piece.is_floating_point() and piece.element_size() < 4 else piece
        ).numpy()

    return Weight(dtype, tuple(array.shape), read_tensor)
