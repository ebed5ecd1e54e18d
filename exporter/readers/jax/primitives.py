"""What an equation does: its settings, and the line that it came from."""

from __future__ import annotations

import dataclasses
import enum
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import jax
import numpy as np

from exporter.ir import Attr, DTypeAttr, Shape, Tensor
from exporter.ir.tensors import is_small
from exporter.readers.jax.compat import frames, is_symbolic_dim
from exporter.readers.jax.ops import PLAIN, STANDS_FOR

_BOOKKEEPING = ("weak_type", "num_consts", "body_nconsts", "cond_nconsts", "linear", "inline")

_JAX = os.path.dirname(jax.__file__) + os.sep
_LIBRARIES = tuple(
    f"{os.sep}{name}{os.sep}" for name in ("flax", "equinox", "jaxtyping", "optax", "haiku")
)
_EXPORTER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_TRACER = os.path.join(os.path.dirname(__file__), "reader.py")
"""Frames beyond this file belong to whoever asked for the export."""
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_TRANSPOSERS = ("conv_transpose", "ConvTranspose.__call__")
"""The functions by which JAX and Equinox make a transposed convolution."""
_MOVERS = {
    "conv_general_dilated_patches": "patches",
    "_extract_patches": "patches",
    "_reconstruct_patches": "patches",
    "fold": "patches",
    "_scale_and_translate": "resize",
}
"""The functions of JAX and Keras that multiply by a fixed matrix, where others look values up."""
_KERAS = os.sep + os.path.join("keras", "src", "")
_HELPERS = tuple(os.path.join(_JAX, "_src", name) for name in ("nn", "random", "scipy"))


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


def settings(equation: Any) -> dict[str, Attr]:
    """Return an equation's parameters, and what else its cost depends on."""
    attrs = _parameters(equation.params)
    if purpose := stands_for(equation):
        attrs[STANDS_FOR] = purpose
    elif _is_widely_padded_layer(equation):
        attrs[PLAIN] = True
    return attrs


def stands_for(equation: Any) -> str | None:
    """Return what a product does, if a library only moves or resizes data with it."""
    if equation.primitive.name in ("conv_general_dilated", "dot_general"):
        for code, _ in frames(equation):
            is_library = is_jax_code(code.co_filename) or _KERAS in code.co_filename
            if is_library and code.co_name in _MOVERS:
                return _MOVERS[code.co_name]
    return None


def _parameters(params: Mapping[str, Any]) -> dict[str, Attr]:
    """Return the plain ones. Each field of a named tuple is one of its own."""
    attrs: dict[str, Attr] = {}
    for key, value in params.items():
        if hasattr(value, "_asdict"):
            attrs |= _parameters(value._asdict())
        elif key.endswith("dimension_numbers") and dataclasses.is_dataclass(value):
            attrs |= _parameters(vars(value))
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


def _is_widely_padded_layer(equation: Any) -> bool:
    """Tell a plain convolution whose padding makes it longer, as that of a transposed one does."""
    if equation.primitive.name != "conv_general_dilated":
        return False
    data, _, output = equation.params["dimension_numbers"]
    before, after = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
    growths = (after[new] - before[old] for old, new in zip(data[2:], output[2:], strict=True))
    return (
        any(isinstance(each, int) and each > 0 for each in growths)
        and max(equation.params["lhs_dilation"]) == 1
        and not any(map(is_backward, equation.source_info.name_stack.stack))
        and not any(code.co_qualname in _TRANSPOSERS for code, _ in frames(equation))
    )


def is_backward(entry: Any) -> bool:
    """Tell the entry of a name stack that marks a backward pass."""
    return type(entry).__name__ == "Transform" and entry.name == "transpose"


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
