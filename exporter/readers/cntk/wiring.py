"""Sees through blocks: which block holds each function, and who really makes each operand."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from exporter import limits
from exporter.errors import MalformedError
from exporter.readers.cntk.model import Function, Model, Variable

_OUTPUT = re.compile(r"(.*)_Output_([0-9]{1,3})", re.DOTALL)


class Port(NamedTuple):
    """One output of a primitive."""

    function: Function
    number: int


Source: TypeAlias = Port | Variable


class Wiring:
    """The connections of one model. Raises `MalformedError` where they lead nowhere."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._sources: dict[str, Source] = {}
        self._arguments: dict[str, str] = {}
        self.blocks: dict[Function, tuple[Function, ...]] = {}
        """Each function that the root needs, after its operands, with the blocks around it."""
        self._walk()
        self.operands = {
            function: [self.source(uid) for uid in function.inputs]
            for function in self.blocks
            if not _passes_on(function)
        }
        """The operands of each primitive."""

    def source(self, uid: str) -> Source:
        """Follow a variable through placeholders and block outputs to what makes it."""
        chain: dict[str, None] = {}
        while uid not in self._sources:
            if uid in chain:
                raise MalformedError(f"{uid!r} is defined by itself alone")
            chain[uid] = None
            step = self._step(uid)
            if isinstance(step, str):
                uid = step
            else:
                self._sources[uid] = step
        self._sources.update(dict.fromkeys(chain, self._sources[uid]))
        return self._sources[uid]

    def is_needed(self, uid: str) -> bool:
        """Tell whether some operand was reached by way of this variable."""
        return uid in self._sources

    def results(self) -> list[Source]:
        """Return the model's outputs."""
        root = inner = self._function(self._model.root)
        for _ in range(limits.NESTING.most):
            inner = inner if inner.root is None else self._function(inner.root)
        count = len(inner.inputs) if inner.op == "Combine" else output_count(inner)
        return [self.source(_result(root, number)) for number in range(count)]

    def _step(self, uid: str) -> str | Source:
        if uid in self._arguments:
            return self._arguments[uid]
        if (port := self._port(uid)) is None:
            if uid not in self._model.variables:
                raise MalformedError(f"nothing defines {uid!r}")
            return self._model.variables[uid]
        function, number = port
        if function not in self.blocks:
            raise MalformedError(f"{uid!r} is passed to a block that does not read it")
        if function.root is not None:
            return _result(self._function(function.root), number)
        return _result(function, number) if function.op == "Combine" else port

    def _port(self, uid: str) -> Port | None:
        match = _OUTPUT.fullmatch(uid)
        function = self._model.functions.get(match[1]) if match else None
        return Port(function, int(match[2])) if match and function else None

    def _function(self, uid: str) -> Function:
        if uid not in self._model.functions:
            raise MalformedError(f"the function {uid!r} is missing")
        return self._model.functions[uid]

    def _walk(self) -> None:
        """Search back from the root. Within a block, the search ends at its placeholders."""
        root = self._function(self._model.root)
        seen = {root}
        stack: list[tuple[Function, tuple[Function, ...], Iterator[_Need]]]
        stack = [(root, (), self._needs(root, ()))]
        while stack:
            function, blocks, needs = stack[-1]
            for needed, around in needs:
                if needed not in seen:
                    seen.add(needed)
                    stack.append((needed, around, self._needs(needed, around)))
                    break
            else:
                stack.pop()
                self.blocks[function] = blocks
                for inner, outer in function.arguments:
                    if self._arguments.setdefault(inner, outer) != outer:
                        raise MalformedError(f"the placeholder {inner!r} stands for two values")

    def _needs(self, function: Function, blocks: tuple[Function, ...]) -> Iterator[_Need]:
        for uid in function.inputs:
            if port := self._port(uid):
                yield port.function, blocks
        if function.root is not None:
            limits.NESTING.check(len(blocks) + 1)
            yield self._function(function.root), (*blocks, function)


_Need: TypeAlias = tuple[Function, tuple[Function, ...]]


def output_count(primitive: Function) -> int:
    """Return how many outputs a primitive is known to have."""
    if primitive.op == "UnpackSequenceOp":
        return 1 if primitive.settings.get("sequenceUnpackSuppressMaskOutput") else 2
    return 2 if primitive.op == "TopK" else 1


def _passes_on(function: Function) -> bool:
    return function.root is not None or function.op == "Combine"


def _result(function: Function, number: int) -> str:
    if function.root is not None or function.op != "Combine":
        return f"{function.uid}_Output_{number}"
    if number >= len(function.inputs):
        raise MalformedError(f"{function.uid!r} has no output {number}")
    return function.inputs[number]
