"""Weighs the types that a model declares against those that we work out.

Declared types go stale when a tool edits a model, for instance to make its batch size dynamic.
So they only fill gaps, and one contradiction discredits that aspect of all of them.
"""

from __future__ import annotations

from enum import Flag, auto

from exporter.ir import Dim, Shape, Tensor, dims
from exporter.readers.onnx.types import is_container

FREE = "free"
"""Starts the label of an anonymous size that the model's caller chooses."""


class Aspect(Flag):
    """The parts of a declared type."""

    NONE = 0
    DTYPES = auto()
    RANKS = auto()
    SIZES = auto()


class Trust:
    """Which aspects of a model's declared types were relied on, and which proved stale."""

    def __init__(self) -> None:
        self._stale = self._used = Aspect.NONE

    def was_misled(self) -> bool:
        """Tell whether something stale was relied on since this was last asked."""
        misled, self._used = self._stale & self._used, Aspect.NONE
        return bool(misled)

    def complete(self, inferred: Tensor, declared: Tensor) -> Tensor:
        """Return a type with its gaps filled from a declared one."""
        dtype = inferred.dtype
        if dtype and declared.dtype and dtype != declared.dtype:
            if is_container(dtype) or is_container(declared.dtype):
                return inferred
            self._stale |= Aspect.DTYPES
        elif not dtype and declared.dtype:
            is_believed = is_container(declared.dtype) or self._relies_on(Aspect.DTYPES)
            dtype = declared.dtype if is_believed else None
        return Tensor(dtype, self._shape(inferred.shape, declared.shape), inferred.values)

    def _shape(self, inferred: Shape, declared: Shape) -> Shape:
        if declared is None or inferred == declared:
            return inferred
        if inferred is None:
            if not self._relies_on(Aspect.RANKS):
                return None
            inferred = (None,) * len(declared)
        if len(inferred) != len(declared):
            self._stale |= Aspect.RANKS | Aspect.SIZES
            return inferred
        return tuple(map(self._dim, inferred, declared))

    def _dim(self, inferred: Dim, declared: Dim) -> Dim:
        if declared is None or inferred == declared:
            return inferred
        if isinstance(declared, int) and _rules_out_a_number(inferred):
            self._stale |= Aspect.SIZES
        elif dims.is_unknown(inferred) and self._relies_on(Aspect.SIZES):
            return declared
        return inferred

    def _relies_on(self, aspect: Aspect) -> bool:
        if aspect & self._stale:
            return False
        self._used |= aspect
        return True


def _rules_out_a_number(size: Dim) -> bool:
    """Tell another number, or a size that varies with the model's inputs."""
    return not dims.is_unknown(size) or dims.anonymous(FREE) in str(size)
