"""The tensors of one run. They wait in a temporary file, and only a sample of each in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import numpy as np

from exporter.errors import OutputError
from exporter.ir import Value
from exporter.running.runs import Site, Sites

MASKED = -9e3
"""Attention masks add -10,000 or less, which would drown every other element's error."""

_SAMPLED = 128
_LARGEST_KEPT_WEIGHT = 1 << 16


@dataclass(frozen=True, slots=True, eq=False)
class Recorded:
    """What a value held at one moment."""

    value: Value
    site: Site
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    sample: Any
    """The elements at `positions`, which reshaping leaves the same."""
    transposed_sample: Any
    """For a weight, that of its transpose. Otherwise, elements that no transposition changes."""
    offset: int | None
    """Its place in the file. Equal tensors share one, and a big weight has none."""

    @property
    def size(self) -> int:
        """Return the number of elements."""
        return math.prod(self.shape)


class Recording:
    """An observer of one run."""

    def __init__(self, file: IO[bytes]) -> None:
        self.tensors: list[Recorded] = []
        self._file, self._sites = file, Sites()
        self._latest: dict[tuple[int, str, bytes], Recorded] = {}

    def add(self, value: Value, array: Any) -> None:
        """Record a tensor of numbers."""
        array, site = np.asarray(array), self._sites.of(value)
        if array.dtype.kind not in "biufc":
            return
        is_weight = value.producer.kind.is_stored
        sample = sample_of(array)
        other = sample_of(array.T) if is_weight else _diagonal_sample(array)
        is_kept = not is_weight or array.size <= _LARGEST_KEPT_WEIGHT
        key = array.size, array.dtype.str, sample.tobytes()
        offset = self._write(array, self._latest.get(key)) if is_kept else None
        self.tensors.append(Recorded(value, site, array.shape, array.dtype, sample, other, offset))
        if is_kept:
            self._latest[key] = self.tensors[-1]

    def read(self, tensor: Recorded) -> Any:
        """Return a tensor's elements."""
        assert tensor.offset is not None
        self._file.seek(tensor.offset)
        content = self._file.read(tensor.size * tensor.dtype.itemsize)
        return np.frombuffer(content, tensor.dtype).reshape(tensor.shape)

    def _write(self, array: Any, alike: Recorded | None) -> int | None:
        flat = array.ravel()
        if alike and np.array_equal(self.read(alike).ravel(), flat):
            return alike.offset
        try:
            offset = self._file.seek(0, 2)
            self._file.write(flat.view(np.uint8).data)
        except OSError as error:
            raise OutputError(
                f"Cannot keep the model's tensors in a temporary file: {error.strerror}. "
                "Use smaller inputs, or set TMPDIR to a folder with more room."
            ) from error
        return offset


@lru_cache(maxsize=1024)
def positions(size: int) -> Any:
    """Return the same few places in every vector of this size."""
    if size <= _SAMPLED:
        return np.arange(size)
    return np.random.default_rng(size).integers(size, size=_SAMPLED)


def sample_of(array: Any) -> Any:
    """Return the elements at `positions`, in row-major order."""
    return _tamed(array.flat[positions(array.size)])


def _diagonal_sample(array: Any) -> Any:
    """Take elements whose index on an axis depends on the length of that axis alone."""
    if not array.size or not array.ndim:
        return np.zeros(_SAMPLED)
    return _tamed(array[tuple(map(_indices, array.shape))])


@lru_cache(maxsize=1024)
def _indices(length: int) -> Any:
    return np.random.default_rng(length).integers(length, size=_SAMPLED)


def _tamed(elements: Any) -> Any:
    """Return reals that can be squared and summed, in which a mask weighs little."""
    real = (elements.real + elements.imag if elements.dtype.kind == "c" else elements).astype(float)
    real = np.nan_to_num(real, nan=0.0, posinf=0.0, neginf=0.0).clip(-1e100, 1e100)
    is_masked = real < MASKED
    return real if real.max(initial=0) > -MASKED / 10 else np.where(is_masked, 0.0, real)
