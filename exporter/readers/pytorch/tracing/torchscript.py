"""Runs TorchScript modules op by op from Python, so that they are recorded like any other.

Run by PyTorch, such a module shows only low-level ops, and nothing of its submodules.
"""

from __future__ import annotations

import inspect
import operator
import re
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tracing.scopes import CallStack, is_users_file

_CALL = "tbexport::call"
_LINE = re.compile(r'File "([^"]+)", line (\d+)|^(.+)\((\d+)\): ', re.MULTILINE)


def _raise(message: str, *_: object) -> None:
    raise RuntimeError(message)


def _get_attribute(owner: Any, name: str) -> Any:
    if not isinstance(owner, nn.Module):
        return getattr(owner, name)
    children = dict(compat.children(owner))
    return children[name] if name in children else compat.SCRIPT_OBJECT.of(owner).getattr(name)


# Ops on Python's own types. Through `torch.ops`, a list would be copied and a branch go unseen.
_BUILT_IN: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": operator.getitem,
    "prim::Uninitialized": lambda: None,
    "prim::RaiseException": _raise,
    "prim::NumToTensor": torch.tensor,
    "prim::data": operator.attrgetter("data"),
    "aten::__getitem__": operator.getitem,
    "aten::_set_item": operator.setitem,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::len": len,
    "aten::list": list,
    "aten::format": str.format,
    "aten::warn": lambda *_: None,
    "aten::Bool": bool,
    **dict.fromkeys(("aten::Int", "aten::IntImplicit"), int),
    **dict.fromkeys(("aten::Float", "aten::FloatImplicit"), float),
    "aten::ScalarImplicit": torch.Tensor.item,
    **dict.fromkeys(
        ("prim::ListUnpack", "prim::TupleUnpack", "prim::unchecked_cast"), lambda item: item
    ),
}
_METHODS = ("append", "extend", "insert", "pop", "clear", "reverse", "update", "setdefault")


def signature_of(function: Any) -> Callable[..., Any]:
    """Return a function with the parameters that the user wrote, which TorchScript hides."""
    if not compat.is_a(function, "ScriptMethod", "ScriptFunction"):
        return function  # type: ignore[no-any-return]

    def stand_in() -> None: ...

    arguments = function.schema.arguments[compat.is_a(function, "ScriptMethod") :]
    parameters = [
        inspect.Parameter(
            re.sub(r"\W", "_", re.sub(r"\.\d+$", "", each.name)),
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=each.default_value if each.has_default_value() else inspect.Parameter.empty,
        )
        for each in arguments
    ]
    stand_in.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return stand_in


def is_compiled(module: nn.Module) -> bool:
    """Tell whether a module's `forward` is TorchScript."""
    return compat.is_a(module, "ScriptModule") and _compiled(module, "forward") is not None


def _compiled(module: nn.Module, name: str) -> Any:
    return compat.script_method(compat.SCRIPT_OBJECT.of(module), name)


def raised_in_interpreter(error: BaseException) -> bool:
    """Tell whether an error may be ours: the interpreter knows only TorchScript's usual ops."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_filename == __file__ for frame, _ in frames)


class Interpreter:
    """Runs the methods of TorchScript modules for one thread."""

    def __init__(self, stack: CallStack) -> None:
        self._stack = stack
        self._thread = threading.get_ident()

    def method(self, module: nn.Module, name: str) -> Callable[..., Any]:
        """Return a stand-in for one of a module's compiled methods."""
        compiled = _compiled(module, name)

        def run(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread:
                return compiled(*args, **kwargs)
            bound = inspect.signature(signature_of(compiled)).bind(*args, **kwargs)
            bound.apply_defaults()
            return _call_method(module, name, bound.args, self._stack)

        return run


def _call_method(self: nn.Module, name: str, args: Sequence[Any], stack: CallStack) -> Any:
    """Run a method. The stack takes a frame with a module for `self` as a call of that module."""
    graph = _compiled(self, name).graph.copy()
    for node in graph.findAllNodes("prim::CallMethod"):
        if _is_module_type(node.inputsAt(0).type()):  # Keep these from being inlined.
            call = graph.create(_CALL, list(node.inputs())).insertBefore(node)
            call.s_("name", node.s("name")).copyMetadata(node)
            call.output().setType(node.output().type())
            node.replaceAllUsesWith(call)
            node.destroy()
    compat.inline_script_calls(graph)
    return _Run(stack).block(graph, [self, *args])[0]


def _is_module_type(jit_type: Any) -> bool:
    return jit_type.kind() == "InterfaceType" or not jit_type.qualified_name().startswith(
        "__torch__.torch.classes."
    )


class _Run:
    """The variables of one call of one method."""

    def __init__(self, stack: CallStack) -> None:
        self._stack = stack
        self._place = stack.locate(sys._getframe(1))
        self._variables: dict[int, Any] = {}
        self._sizes: set[int] = set()
        """Tracing does its shape arithmetic on tensors. These are no part of the picture."""

    def block(self, block: Any, arguments: Sequence[Any]) -> list[Any]:
        self._assign(block.inputs(), arguments)
        for node in block.nodes():
            operands = [self._variables[each.unique()] for each in node.inputs()]
            result = self._node(node, operands)
            is_many = node.outputsSize() > 1 or node.kind().endswith(("Unpack", "::If", "::Loop"))
            self._assign(node.outputs(), result if is_many else [result])
        return [self._variables[each.unique()] for each in block.outputs()]

    def _assign(self, variables: Any, values: Sequence[Any]) -> None:
        self._variables.update(zip((each.unique() for each in variables), values, strict=False))

    def _node(self, node: Any, operands: list[Any]) -> Any:
        kind = node.kind()
        if kind == "prim::Constant":
            return node.output().toIValue()
        if kind == "prim::GetAttr":
            return _get_attribute(operands[0], node.s("name"))
        if kind == "prim::SetAttr":
            return compat.SCRIPT_OBJECT.of(operands[0]).setattr(node.s("name"), operands[1])
        if kind == "prim::isinstance":
            given = compat.infer_script_type(operands[0]).type()
            return any(given.isSubtypeOf(each) for each in node.tys("types"))
        if kind == "prim::If":
            return self.block(list(node.blocks())[not operands[0]], ())
        if kind == "prim::Loop":
            return self._loop(next(node.blocks()), *operands)
        source = _source(node.sourceRange())
        place = self._place._replace(
            user=source or self._place.user, is_internal=not source, is_muted=self._is_size(node)
        )
        self._stack.pin(sys._getframe(), place)
        if kind == _CALL:
            return _call_method(operands[0], node.s("name"), operands[1:], self._stack)
        if kind in _BUILT_IN:
            return _BUILT_IN[kind](*operands)
        name = kind.partition("::")[2]
        if name in _METHODS and isinstance(operands[0], list | dict):
            return getattr(operands[0], name)(*operands[1:])
        function, count, keywords = _operator(node.schema())
        return function(*operands[:count], **dict(zip(keywords, operands[count:], strict=True)))

    def _loop(self, body: Any, most: int, goes_on: bool, *carried: Any) -> Sequence[Any]:
        state, count = list(carried), 0
        while goes_on and count < most:
            goes_on, *state = self.block(body, [count, *state])
            count += 1
        return state

    def _is_size(self, node: Any) -> bool:
        operands = [each for each in node.inputs() if each.node().kind() != "prim::Constant"]
        is_size = node.kind() == "prim::NumToTensor" or (
            bool(operands) and all(each.unique() in self._sizes for each in operands)
        )
        if is_size:
            tensors = (each for each in node.outputs() if each.type().kind() == "TensorType")
            self._sizes.update(each.unique() for each in tensors)
        return is_size


@lru_cache(maxsize=1024)
def _operator(declaration: str) -> tuple[Callable[..., Any], int, list[str]]:
    """Return an operator, how many positional arguments it takes, and its keywords."""
    schema = compat.parse_schema(declaration)
    namespace, name = schema.name.split("::")
    packet = getattr(getattr(torch.ops, namespace), name)
    keywords = [each.name for each in schema.arguments if each.kwarg_only]
    overload = getattr(packet, schema.overload_name or "default")
    return overload, len(schema.arguments) - len(keywords), keywords


def _source(source_range: str) -> str | None:
    for match in _LINE.finditer(source_range):
        file, line = filter(None, match.groups())
        if is_users_file(file) and not file.startswith("code/"):
            return f"{file}:{line}"
    return None
