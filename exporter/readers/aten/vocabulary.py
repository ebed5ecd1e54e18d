"""What PyTorch's op names mean. This module needs no PyTorch."""

from __future__ import annotations

from exporter.ir import Scope


def words(text: str) -> frozenset[str]:
    """Return a set of names from a compact list."""
    return frozenset(text.split())


RESHAPES_IN_PLACE = words(
    "squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_ as_strided_ resize_ resize_as_"
)
"""These change a tensor, but none of its elements."""

VIEWS = RESHAPES_IN_PLACE | words(
    """view view_as _unsafe_view slice select narrow expand expand_as broadcast_to permute transpose
    t numpy_T mT movedim moveaxis swapaxes swapdims squeeze unsqueeze unflatten unfold diagonal
    as_strided alias detach detach_ split split_with_sizes tensor_split chunk unbind H mH
    unsafe_split unsafe_chunk view_as_real view_as_complex"""
)
"""These give tensors that share the elements of their first operand."""

UNINITIALISED = words("empty empty_like empty_strided new_empty new_empty_strided")

TEMPLATES = {
    **dict.fromkeys(("to", "type_as", "view_as", "reshape_as", "expand_as"), "other"),
    "new_tensor": "input",
}
"""The argument that lends only its shape or dtype. Like `x.shape`, it makes no edge."""


def op_type(qualified_name: str) -> str:
    """Return an operator's name as users write it: `aten::add` is `add`, `my::add` stays."""
    name = qualified_name.removeprefix("aten::").removeprefix("higher_order::")
    return name.strip("_") if name.startswith("__") else name


def argument_name(name: str) -> str:
    """Return the documented name of an operator's argument."""
    return "input" if name == "self" else name


def repeated(scope: Scope, call: int) -> Scope:
    """Return the scope of a module's first, second or later call."""
    return scope if call == 1 else (*scope[:-1], f"{scope[-1]}_call{call}")
