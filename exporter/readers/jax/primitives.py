"""What an equation does: its op, category and settings, and the line that it came from."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import jax
import numpy as np

from exporter.ir import Attr, Category, DTypeAttr, Shape, Tensor
from exporter.ir.tensors import is_small
from exporter.readers.jax.compat import frames, is_symbolic_dim
from exporter.readers.toolkit.categories import categorise

_NAMES = {
    Category.CONVOLUTION: "conv_general_dilated",
    Category.MATMUL: "ragged_dot_general",
    Category.POOLING: "reduce_window reduce_window_max reduce_window_min reduce_window_sum",
    Category.ACTIVATION: "hard_silu log_sigmoid",
    Category.ELEMENTWISE: """add_any atan2 erf_inv erfc exp2 expm1 floor_divide integer_pow
        is_finite log1p max min rem remainder select_n tan""",
    Category.REDUCTION: "cummax cummin cumprod reduce_and reduce_or",
    Category.MOVEMENT: """broadcast_in_dim convert_element_type copy dynamic_slice
        dynamic_update_slice rev roll scatter-add stop_gradient take take_along_axis""",
}
_CATEGORIES = {name: category for category, names in _NAMES.items() for name in names.split()}
_BOOKKEEPING = ("weak_type", "num_consts", "body_nconsts", "cond_nconsts", "linear", "inline")

_JAX = os.path.dirname(jax.__file__) + os.sep
_LIBRARIES = tuple(
    f"{os.sep}{name}{os.sep}" for name in ("flax", "equinox", "jaxtyping", "optax", "haiku")
)
_EXPORTER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_TRACER = os.path.join(os.path.dirname(__file__), "reader.py")
"""Frames beyond this file belong to whoever asked for the export."""
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_HELPERS = tuple(os.path.join(_JAX, "_src", name) for name in ("nn", "random", "scipy"))


def category_of(op: str) -> Category:
    """Return the category of a primitive or of one of JAX's own functions."""
    return categorise(op, _CATEGORIES)


def is_jax_code(filename: str | None) -> bool:
    """Tell whether a file is part of JAX."""
    return (filename or "").startswith(_JAX)


def type_of(variable: Any) -> tuple[str | None, Shape]:
    """Return the dtype and shape of a variable. A token has neither."""
    aval = variable.aval
    if not hasattr(aval, "shape"):
        return None, None
    shape = tuple(
        int(size) if isinstance(size, int | np.integer) else str(size) for size in aval.shape
    )
    return str(aval.dtype), shape


def constant(variable: Any, value: Any) -> Tensor:
    """Describe a literal or a captured array. Only a small one is read."""
    dtype, shape = type_of(variable)
    is_readable = value is not None and not isinstance(value, jax.core.Tracer)
    if is_readable and is_small(shape) and not str(dtype).startswith("key"):
        return Tensor(dtype, shape, tuple(np.asarray(value).ravel().tolist()))
    return Tensor(dtype, shape)


def settings(params: Mapping[str, Any]) -> dict[str, Attr]:
    """Return an equation's plain parameters. Each field of a named tuple is one of its own."""
    attrs: dict[str, Attr] = {}
    for key, value in params.items():
        if hasattr(value, "_asdict"):
            attrs |= settings(value._asdict())
        elif key not in _BOOKKEEPING and (attr := _attr(value)) is not None:
            attrs[key] = attr
    return attrs


def _attr(value: Any) -> Attr:
    match value:
        case enum.Enum():
            return value.name
        case np.dtype():
            return DTypeAttr(value.name)
        case np.generic():
            return _attr(value.item())
        case bool() | int() | float() | str():
            return value
        case tuple() | list():
            items = tuple(map(_attr, value))
            return None if None in items else items
    return str(value) if is_symbolic_dim(value) else None


def provenance(equation: Any) -> tuple[str | None, str | None]:
    """Return the user's line that made an equation, and the helper it called, as `softmax`."""
    helper = None
    for code, offset in frames(equation):
        filename = code.co_filename
        if filename.startswith(_HELPERS):
            helper = code.co_name.strip("_")
        elif filename == _TRACER:
            break
        elif _is_users(filename):
            line = equation.source_info.traceback.code_addr2line(code, offset)
            return f"{filename}:{line}", helper
    return None, helper


@cache
def _is_users(filename: str) -> bool:
    is_library = "-packages" in filename and any(each in filename for each in _LIBRARIES)
    is_standard = os.path.dirname(filename) == _STANDARD_LIBRARY
    return not (is_library or is_standard or filename.startswith((_JAX, _EXPORTER)))
