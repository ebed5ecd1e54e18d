"""Finds the control flow that MindSpore has compiled to functions.

A function that ends by calling another jumps to it. Functions that are joined by jumps are the
basic blocks of one routine: one that several jump to is where branches meet, and one that is
jumped back to heads a loop.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from exporter import limits
from exporter.readers.mindir.program import CALL, Function, Instruction, Program

_ORDERING = ("UpdateState", "Depend")


@dataclass(slots=True)
class Routine:
    """The functions that one call reaches by jumps."""

    arrivals: Counter[Function] = field(default_factory=Counter)
    """How many ways lead to each, leaving out jumps back to a loop's head."""
    loops: dict[Function, set[Function]] = field(default_factory=dict)
    """The functions in each loop, by its head."""


class Jumps:
    """The jumps of one program."""

    def __init__(self, program: Program) -> None:
        self._functions = {function.name: function for function in program.functions}
        self._steps = {step.name: step for each in program.functions for step in each.steps}
        self._routines: dict[tuple[Function, ...], Routine] = {}
        self.last_step: dict[Function, Instruction] = {}
        """The call that is a jump, for each function that ends in one."""
        self.targets: dict[Function, list[Function]] = defaultdict(list)
        for function in program.functions:
            step = self._final_call(function)
            if step and (targets := self._callees(step.inputs[0])):
                self.last_step[function], self.targets[function] = step, targets

    def routine(self, entries: Sequence[Function]) -> Routine:
        """Return the routine of a call that runs one of these functions."""
        key = tuple(entries)
        if key not in self._routines:
            self._routines[key] = self._search(key)
        return self._routines[key]

    def opened_size(self, entries: Sequence[Function]) -> int:
        """Count a call's steps with each function opened once for each call, without opening it."""
        sizes: dict[tuple[Function, ...], int] = {}

        def size(key: tuple[Function, ...], depth: int) -> int:
            if key not in sizes:
                limits.NESTING.check(depth)
                sizes[key] = total = 0  # What a recursive call adds.
                for function in self.routine(key).arrivals:
                    total += len(function.steps)
                    for step in function.steps:
                        if step.op == CALL and step is not self.last_step.get(function):
                            total += size(tuple(self._callees(step.inputs[0])), depth + 1)
                sizes[key] = total
            return sizes[key]

        return size(tuple(entries), 0)

    def _final_call(self, function: Function) -> Instruction | None:
        if len(function.results) != 1:
            return None
        returned = function.results[0]
        for step in reversed(function.steps):
            if step.op not in _ORDERING:
                return step if step.op == CALL and step.name == returned else None
            if step.op == "Depend" and step.name == returned and step.inputs:
                returned = step.inputs[0]
        return None

    def _callees(self, name: str) -> list[Function]:
        """Return the functions that a callee may be, or none unless all are plain to see."""
        options: Sequence[str] = (name,)
        step = self._steps.get(name)
        if step and step.op == "Switch":
            options = step.inputs[1:]
        elif step and step.op == "SwitchLayer" and step.inputs:
            listed = self._steps.get(step.inputs[-1])
            options = listed.inputs if listed and listed.op == "MakeTuple" else ()
        names = [self._without_arguments(option) for option in options]
        known = all(each in self._functions for each in names)
        return [self._functions[each] for each in names] if known else []

    def _without_arguments(self, name: str) -> str:
        step = self._steps.get(name)
        return step.inputs[0] if step and step.op == "Partial" and step.inputs else name

    def _search(self, entries: tuple[Function, ...]) -> Routine:
        routine = Routine()
        sources: dict[Function, list[Function]] = defaultdict(list)
        back: dict[Function, list[Function]] = defaultdict(list)
        path: dict[Function, None] = {}
        pending = [iter(entries)]
        while pending:
            target = next(pending[-1], None)
            source = next(reversed(path), None)
            if target is None:
                pending.pop()
                if path:
                    path.popitem()
                continue
            if source:
                sources[target].append(source)
            if source and target in path:
                back[target].append(source)
                continue
            routine.arrivals[target] += 1
            if routine.arrivals[target] == 1:
                path[target] = None
                pending.append(iter(self.targets[target]))
        for head, members in back.items():
            loop = routine.loops[head] = {head}
            for member in members:  # The list grows as we go.
                if member not in loop:
                    loop.add(member)
                    members += sources[member]
        return routine
