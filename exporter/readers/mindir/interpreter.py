"""Runs a program on terms in place of tensors, and draws each op that it meets.

Tuples, closures and monads exist only here. A function is opened where it is called. One that is
jumped to is opened once, after every jump to it has been met, so branches meet again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import BodyKind, Category, Node, NodeKind, Scope, Value
from exporter.ir.graph import common_scope
from exporter.readers.mindir import abstract_values
from exporter.readers.mindir.abstract_values import (
    AbstractValue,
    Literal,
    Monad,
    Ordered,
    Pack,
    items_of,
    pack,
)
from exporter.readers.mindir.emitter import Emitter, add_outputs
from exporter.readers.mindir.exits import Exit, Exits, join, leave_bodies
from exporter.readers.mindir.jumps import Jumps, Routine
from exporter.readers.mindir.loops import Loop
from exporter.readers.mindir.program import CALL, Function, Instruction, Program
from exporter.readers.mindir.scopes import cells

_SHARED_CELL_MARK = "CR_"
"""Starts the name of a weight that is passed to a `lazy_inline` cell."""


@dataclass(frozen=True, slots=True)
class _Place:
    """Where in the program, and in the drawing, we are."""

    emitter: Emitter
    routine: Routine
    calls: int = 0
    head: Function | None = None
    """The head of the innermost loop."""
    renamed: tuple[Scope, Scope] = ((), ())
    """A shared cell records the scope of its first instance. This is that, and the current one."""

    def scope(self, domain: str) -> Scope:
        scope, (old, new) = cells(domain), self.renamed
        return new + scope[len(old) :] if scope[: len(old)] == old else scope

    def holds(self, function: Function) -> bool:
        """Tell whether a function is opened here, not after the loop or on its next iteration."""
        return not self.head or (
            function is not self.head and function in self.routine.loops[self.head]
        )


class Interpreter:
    """Draws one program."""

    def __init__(self, program: Program, weights: dict[str, Value]) -> None:
        self._jumps = Jumps(program)
        limits.NODES.check(self._jumps.opened_size(program.functions[:1]))
        self._names: dict[str, AbstractValue] = {
            **{function.name: function for function in program.functions},
            **{name: Literal(value) for name, value in program.literals.items()},
            **dict.fromkeys(program.monads, Monad.STATE),
            **weights,
        }
        self._running: set[Function] = set()
        self._conditions: dict[Emitter, AbstractValue] = {}
        self._steps = 0
        self.closed_calls: list[Node] = []
        """The calls of a function that is known only at run time."""

    def run(
        self, main: Function, arguments: Sequence[AbstractValue], emitter: Emitter
    ) -> AbstractValue:
        """Draw the main graph, and return its result."""
        place = _Place(emitter, self._jumps.routine([main]))
        result = self._settle({main: Exit(pack(arguments))}, place).get(None)
        if result is None:
            raise MalformedError("its graph never returns")
        return result.term

    def _call(
        self, step: Instruction, operands: list[AbstractValue], place: _Place
    ) -> AbstractValue:
        callee, *arguments = operands
        entries = [each[0] for each in _options(callee)]
        routine = self._jumps.routine(entries)
        if entries and self._running.isdisjoint(entries):
            inner = _Place(place.emitter, routine, place.calls + 1, None, place.renamed)
            exits = self._settle(self._jump(callee, arguments, inner), inner)
            if exits.keys() != {None}:
                raise MalformedError(f"the call {step.name!r} never returns")
            return exits[None].term
        plain = isinstance(callee, Function)
        node = place.emitter.node(
            "Call", place.scope(step.domain), arguments if plain else operands
        )
        node.category = Category.CONTROL
        if entries:
            node.attrs["calls"] = tuple(entry.name for entry in entries)
        else:
            self.closed_calls.append(node)
        return add_outputs(node, step.type)

    def _settle(self, exits: Exits, place: _Place) -> Exits:
        """Open each function that every jump has reached, and return the exits that remain."""
        limits.NESTING.check(place.emitter.depth + place.calls)
        opened = set()
        pending = list(exits)
        for target in pending:  # The list grows as we go.
            if target and target in exits and place.holds(target):
                if exits[target].ways < place.routine.arrivals[target]:
                    continue
                arguments = exits.pop(target).term
                if not isinstance(arguments, Pack) or len(arguments.items) != len(target.formals):
                    raise MalformedError(f"{target.name!r} is called with the wrong arguments")
                if target in opened:
                    raise MalformedError(f"the loop through {target.name!r} has several entries")
                opened.add(target)
                open_it = self._loop if target in place.routine.loops else self._open
                more = open_it(target, arguments, place)
                join(exits, more, place.emitter)
                pending += more
        return exits

    def _open(self, function: Function, arguments: Pack, place: _Place) -> Exits:
        self._steps += 1 + len(function.steps)
        limits.NODES.check(self._steps)
        place = replace(place, renamed=_instance(function, arguments) or place.renamed)
        for formal, argument in zip(function.formals, arguments.items, strict=True):
            self._names[formal.name] = argument
        jump = self._jumps.last_step.get(function)
        for step in function.steps:
            operands = [self._term(name) for name in step.inputs]
            if step is jump:
                return self._jump(operands[0], operands[1:], place, function is place.head)
            if step.op == CALL:
                self._running.add(function)
                self._names[step.name] = self._call(step, operands, place)
                self._running.discard(function)
            else:
                self._names[step.name] = _apply(step, operands, place)
        results = [self._term(name) for name in function.results]
        return {None: Exit(results[0] if len(results) == 1 else pack(results))}

    def _jump(
        self,
        callee: AbstractValue,
        arguments: list[AbstractValue],
        place: _Place,
        from_head: bool = False,
    ) -> Exits:
        closures = _options(callee)
        options: list[Exits] = [
            {each: Exit(pack([*bound, *arguments]))} for each, bound in closures
        ]
        if not options:
            raise MalformedError("a branch leads to no function")
        if not isinstance(callee, Pack) or callee.op == "Partial":
            return options[0]
        condition = callee.items[0]
        if from_head and sum(place.holds(target) for target, _ in closures) == 1:
            # The loop's own condition: it runs the body, or ends the loop.
            exits: Exits = {}
            for option in options:
                join(exits, option, place.emitter)
            self._conditions[place.emitter] = condition
            return exits
        scope = place.scope(callee.domain)
        is_if = callee.op == "Switch"
        kinds = [BodyKind.TRUE, BodyKind.FALSE] if is_if else [BodyKind.CASE] * len(options)
        bodies = []
        for option in options:
            emitter = Emitter(parent=place.emitter, base=scope)
            bodies.append((emitter, self._settle(option, replace(place, emitter=emitter))))
        caller = place.emitter.node(callee.op, scope, [condition], "If" if is_if else "Case")
        caller.category, caller.original_name = Category.CONTROL, callee.domain or None
        for kind, (emitter, _) in zip(kinds, bodies, strict=True):
            emitter.builder.branch(caller, kind, emitter.builder.graph)
        return leave_bodies(caller, place.emitter, bodies)

    def _loop(self, head: Function, arguments: Pack, place: _Place) -> Exits:
        scope = common_scope(place.scope(step.domain) for step in head.steps if step.op == "Switch")
        loop = Loop(place.emitter, scope, head.formals, arguments)
        inside = replace(place, emitter=loop.emitter, head=head)
        exits = self._settle(self._open(head, loop.arguments, inside), inside)
        again = exits.pop(head, None)
        caller = loop.close(again.term if again else None)
        if (condition := self._conditions.pop(loop.emitter, None)) is not None:
            loop.emitter.result(loop.outside(condition), "condition")
        exits = {target: Exit(loop.outside(term), ways) for target, (term, ways) in exits.items()}
        return leave_bodies(caller, place.emitter, [(loop.emitter, exits)])

    def _term(self, name: str) -> AbstractValue:
        if name not in self._names:
            raise MalformedError(f"nothing defines {name!r}")
        return self._names[name]


def _options(callee: AbstractValue) -> list[tuple[Function, tuple[AbstractValue, ...]]]:
    """Return the closures that a callee chooses from, or none unless all are known."""
    choices: Sequence[AbstractValue] = [callee]
    if isinstance(callee, Pack) and callee.op == "Switch" and len(callee.items) == 3:
        choices = callee.items[1:]
    elif isinstance(callee, Pack) and callee.op == "SwitchLayer" and len(callee.items) == 2:
        choices = items_of(callee.items[1]) or ()
    found = [known for known in map(abstract_values.closure, choices) if known]
    return found if len(found) == len(choices) else []


def _apply(step: Instruction, operands: list[AbstractValue], place: _Place) -> AbstractValue:
    """Return the result of a primitive. Bookkeeping draws nothing."""
    emitter = place.emitter
    match step.op, operands:
        case "UpdateState", _:
            return Monad.STATE
        case "Load", [Value() as value, *_]:
            return Ordered(value, emitter.awaited(value))
        case "Load", [term, *_]:
            return term
        case "Depend", [term, *others]:
            nodes = (value.producer for value in abstract_values.values_in(pack(others)))
            after = tuple(node for node in nodes if node.kind is NodeKind.OP)
            return (
                abstract_values.ordered_after(term, emitter.awaited(term) + after)
                if after
                else term
            )
        case (("TupleGetItem" | "ListGetItem" | "list_getitem"), [term, Literal(int(index))]):
            if (items := items_of(term)) and -len(items) <= index < len(items):
                return items[index]
        case "Switch", [_, *choices] if not any(map(abstract_values.closure, choices)):
            pass  # A choice between tensors is an op like any other.
        case op, _ if op in abstract_values.PACKING_OPS:
            return pack(operands, op, step.domain)
    return emitter.primitive(step, place.scope(step.domain), operands)


def _instance(function: Function, arguments: Pack) -> tuple[Scope, Scope] | None:
    """Tell from its weights which instance of a shared cell is called."""
    for formal, argument in zip(function.formals, arguments.items, strict=True):
        if formal.label.startswith(_SHARED_CELL_MARK) and isinstance(argument, Value):
            old = tuple(formal.label.removeprefix(_SHARED_CELL_MARK).split("."))
            new = tuple(argument.producer.name.split("."))
            if shared := len(common_scope([old[::-1], new[::-1]])):
                return old[:-shared], new[:-shared]
    return None
