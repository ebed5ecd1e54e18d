"""The arrays to run a model on."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Mapping
from typing import Any

import ml_dtypes  # noqa: F401 - Teaches NumPy `bfloat16` and the 8-bit floats.
import numpy as np

from exporter.errors import UsageError
from exporter.ir.text import name_some, printable
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import Request

NUMPY_TYPES = frozenset(
    "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
)
"""The dtypes that a runtime can hand over as they are."""


def inputs_by_name(request: Request, names: Collection[str]) -> dict[str, Any]:
    """Return what the user gave for a file's inputs, by position or by name."""
    given = dict(request.kwargs or {})
    if isinstance(request.inputs, Mapping):
        given.update(request.inputs)
    elif request.inputs is not None:
        ordered = request.inputs if type(request.inputs) is tuple else (request.inputs,)
        given.update(zip([*names, "(one more)"], ordered, strict=False))
    if unknown := [name for name in given if name not in names]:
        raise UsageError(
            f"The model has no input {name_some(unknown)}. It has: {printable(', '.join(names))}."
        )
    return given


def is_array(thing: Any) -> bool:
    """Tell a tensor of any framework, or the description of one."""
    return isinstance(thing, InputSpec) or (hasattr(thing, "shape") and hasattr(thing, "dtype"))


def as_array(tensor: Any, label: str = "") -> Any:
    """Return any framework's tensor as NumPy's. For an `InputSpec`, the label seeds its noise."""
    if isinstance(tensor, InputSpec):
        return _noise(tensor, zlib.crc32(label.encode(errors="replace")))
    if is_instance(tensor, "torch", "Tensor"):
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        is_foreign = is_narrow and str(tensor.dtype) != "torch.float16"
        return (tensor.float() if is_foreign else tensor).numpy(force=True)
    return np.asarray(tensor)


def observable(array: Any) -> Any:
    """Return an array as an observer takes it: in `float32` if its dtype is not NumPy's own."""
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def _noise(spec: InputSpec, seed: int) -> Any:
    """Make normal noise, bytes, or zeros and ones, which suit token ids and masks alike."""
    random = np.random.default_rng(seed)
    try:
        dtype = np.dtype(spec.dtype)
        if dtype.kind not in "biu":
            return random.standard_normal(spec.shape).astype(dtype)
        if dtype == np.uint8:
            return random.integers(256, size=spec.shape).astype(dtype)
        bits = random.integers(2, size=spec.shape).astype(dtype)
    except (TypeError, ValueError, MemoryError) as error:  # The first is NumPy's for a bad name.
        raise UsageError(
            f"Cannot make a {spec.dtype} input of shape {spec.shape}: {error}. Check --input."
        ) from error
    bits[(..., slice(1)) if bits.ndim else ()] = 1  # No row is masked whole.
    return bits
