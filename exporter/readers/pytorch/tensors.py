"""PyTorch's tensors and settings, in the terms of the IR."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import torch

from exporter.ir import Attr, DTypeAttr, FunctionAttr, Shape, Tensor
from exporter.ir.tensors import PREVIEW_ELEMENTS, format_shape, is_small
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation.fake_tensors import FakeTensor, backing

_SPARSE = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_CONVERSIONS: dict[type, Callable[[Any], Attr]] = {
    numbers.Integral: int,
    numbers.Real: float,
    numbers.Complex: complex,
}
_SPELLED = (
    *(str, enum.Enum, range, slice, torch.device, torch.layout, torch.memory_format),
    *(torch.SymInt, torch.SymFloat, torch.SymBool),
)


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Return the memory that a tensor shares with its views. Sparse tensors have none."""
    try:
        return backing(tensor).untyped_storage()
    except (RuntimeError, ValueError):
        return None


def is_sparse(tensor: torch.Tensor) -> bool:
    """Tell a tensor that stores only some of its elements."""
    return tensor.layout in _SPARSE


def stored_values(tensor: torch.Tensor) -> int:
    """Return how many elements a sparse tensor stores."""
    return int(compat.parts_of(tensor)[-1].numel())


def dtype_name(dtype: torch.dtype) -> str:
    """Spell a dtype as the IR does."""
    return str(dtype).removeprefix("torch.")


def type_of(tensor: torch.Tensor) -> tuple[str, Shape]:
    """Return the dtype and shape. A ragged dimension is unknown."""
    dtype = dtype_name(tensor.dtype)
    if torch.nn.parameter.is_lazy(tensor):
        return dtype, None
    if tensor.is_nested:
        return dtype, tuple(_regular_size(tensor, axis) for axis in range(tensor.dim()))
    return dtype, shape_from(tensor.shape)


def shape_from(sizes: Iterable[int | torch.SymInt]) -> Shape:
    """Return a shape, in which a symbolic size is spelled out."""
    return tuple([size if type(size) is int else str(size) for size in sizes])


def spell_type(tensor: torch.Tensor) -> str:
    """Describe a tensor for a message: `2x8 float32`."""
    dtype, shape = type_of(tensor)
    return f"{format_shape(shape)} {dtype}"


def literal(tensor: torch.Tensor) -> Tensor:
    """Return a constant, with its values if it is small and has any."""
    dtype, shape = type_of(tensor)
    if not is_small(shape) or type(tensor) is FakeTensor:
        return Tensor(dtype, shape)
    try:
        return Tensor(dtype, shape, tuple(tensor.detach().reshape(-1).tolist()))
    except RuntimeError:  # Meta, sparse and quantized tensors cannot list their elements.
        return Tensor(dtype, shape)


def attr_of(value: Any) -> Attr:
    """Return a setting as an attribute. An object that has no spelling shows its class."""
    if type(value) in _PLAIN:
        return value  # type: ignore[no-any-return]
    if isinstance(value, list | tuple):
        if len(value) > PREVIEW_ELEMENTS:
            return f"{len(value)} values"
        return tuple(map(attr_of, value))
    if isinstance(value, torch.dtype):
        return DTypeAttr(dtype_name(value))
    if isinstance(value, _SPELLED):
        return str(value).removeprefix("torch.")
    for kind, convert in _CONVERSIONS.items():
        if isinstance(value, kind):
            return convert(value)
    if isinstance(value, torch.Tensor | torch.fx.Node):
        return "tensor"
    if callable(value) and not compat.is_a(value, "ScriptObject"):
        return FunctionAttr(getattr(value, "__name__", type(value).__name__))
    return type(value).__name__


def spell_index(index: Any) -> str:
    """Spell a subscript as it was written: `:, :2, None`."""
    if isinstance(index, tuple):
        return ", ".join(map(spell_index, index))
    if isinstance(index, slice):
        bounds = (index.start, index.stop, index.step)
        spelled = ("" if bound is None else spell_index(bound) for bound in bounds)
        return ":".join(spelled).removesuffix(":" if index.step is None else "")
    if isinstance(index, list) and len(index) <= PREVIEW_ELEMENTS:
        return f"[{spell_index(tuple(index))}]"
    return "..." if index is Ellipsis else str(attr_of(index))


def _regular_size(tensor: torch.Tensor, axis: int) -> int | None:
    try:
        size = tensor.size(axis)
    except RuntimeError:
        return None
    return size if type(size) is int else None
