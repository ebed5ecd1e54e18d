"""Branches and loops whose course only a run would tell. Their code becomes bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from exporter.ir import BodyKind, GraphBuilder, Node, NodeKind, Tensor, Value, dims
from exporter.readers.torchscript.emitter import Emitter
from exporter.readers.torchscript.pickles import StoredTensor
from exporter.readers.torchscript.state import UNSET, Changes, Item, RaisesError, Slot
from exporter.readers.torchscript.types import Type, merged, named

_MOST_UNROLLED = 20_000
"""A loop is unrolled only to about this many nodes."""
_MOST_UNROLLING_STEPS = 500_000
"""After so much work on one loop and those in it, no more of them are unrolled."""
_STEPS_PER_READING = 2000
"""Each level of loops multiplies how often a body is read, so that counts for much."""

_Path = tuple[Any, ...]
"""A slot, and the indices or keys that lead to a part of what it holds."""


@dataclass(slots=True)
class _Trial:
    """A run of some code, in a graph of its own."""

    builder: GraphBuilder = field(default_factory=GraphBuilder)
    changes: Changes = field(default_factory=dict)
    error: RaisesError | None = None

    def run(self, emitter: Emitter, code: Callable[[], Any]) -> Any:
        """Run some more code."""
        with emitter.inside(self.builder), emitter.state.trial(self.changes):
            try:
                return code()
            except RaisesError as error:
                self.error = error
        return None

    def adopt(self, emitter: Emitter) -> None:
        """Make the run a part of the enclosing code."""
        emitter.builder.graph.nodes += self.builder.graph.nodes
        emitter.state.adopt(self.changes)
        if self.error:
            raise self.error


def _is_same(first: Item, second: Item) -> bool:
    is_literal = isinstance(first, int | float | complex | str | StoredTensor)
    return first is second or (is_literal and type(first) is type(second) and first == second)


def _common_keys(first: Item, second: Item) -> list[Any] | None:
    """Return the indices or keys of two containers that have the same ones."""
    if type(first) is not type(second) or not isinstance(first, tuple | list | dict):
        return None
    if isinstance(first, dict):
        return list(first) if first.keys() == second.keys() else None
    return list(range(len(first))) if len(first) == len(second) else None


def _rebuilt(emitter: Emitter, like: Item, parts: dict[Any, Item]) -> Item:
    return emitter.state.new(parts if isinstance(like, dict) else type(like)(parts.values()))


def branch(emitter: Emitter, test: Item, *blocks: Callable[[], None]) -> None:
    """Add an `if`. A branch that raises is a mere check, and the other goes on in the open."""
    state, time = emitter.state, emitter.state.time
    trials = [_Trial(), _Trial()]
    for trial, block in zip(trials, blocks, strict=True):
        trial.run(emitter, block)
    node = emitter.node("If", {"condition": test})
    going_on = next((each for each in trials if not each.error), trials[1])
    is_check = any(each.error for each in trials)
    for kind, trial in zip((BodyKind.TRUE, BodyKind.FALSE), trials, strict=True):
        if not (is_check and trial is going_on):
            emitter.builder.branch(node, kind, trial.builder.graph)
    if is_check:
        going_on.adopt(emitter)
        return
    joined: Changes = {}
    for slot in trials[0].changes | trials[1].changes:
        items = [each.changes.get(slot, state.get(slot)) for each in trials]
        is_local = state.get(slot) is UNSET and not all(slot in each.changes for each in trials)
        if state.existed(slot, time) and not is_local:
            joined[slot] = _Join(emitter, node, trials, time).of(items, is_content=not slot[1])
    state.adopt(joined)
    for trial in trials:
        state.adopt_calls(trial.changes)


@dataclass(slots=True)
class _Join:
    """Makes one item of the two that the branches leave, with an output where they differ."""

    emitter: Emitter
    node: Node
    trials: list[_Trial]
    time: int

    def of(self, items: list[Item], is_content: bool = False) -> Item:
        emitter = self.emitter
        emitter.step()
        if _is_same(*items) and not is_content:
            return items[0]
        items = [
            each if is_content else trial.run(emitter, lambda: emitter.state.current(each))  # noqa: B023
            for trial, each in zip(self.trials, items, strict=True)
        ]
        first, second = (items[1 - at] if each is UNSET else each for at, each in enumerate(items))
        if (keys := _common_keys(first, second)) is not None:
            parts = {key: self.of([x if x is UNSET else x[key] for x in items]) for key in keys}
            return _rebuilt(emitter, first, parts)
        if first is second and not isinstance(first, Value):
            return first
        types = []
        for trial, each in zip(self.trials, items, strict=True):
            value = trial.run(emitter, lambda: emitter.value_of(each))  # noqa: B023
            trial.builder.output("", value, emitter.scope)
            types += [] if each is UNSET else [trial.run(emitter, lambda: emitter.type_of(value))]  # noqa: B023
        return emitter.output(self.node, merged(types[0], types[-1]))


class Loop:
    """A `for` over a range, or a `while`."""

    def __init__(
        self,
        emitter: Emitter,
        body: Callable[[Item], None],
        count: Item = None,
        test: Callable[[], Item] | None = None,
    ) -> None:
        """Take the code of one trip, which is given the trip's number."""
        self._emitter, self._body, self._count, self._test = emitter, body, count, test
        self._variables: dict[_Path, Type] = {}
        """The parts of the state that change from trip to trip, with what always holds for each."""

    def add(self) -> None:
        """Add the loop with a body. Unroll it if it only handles lists, or if shapes vary in it."""
        emitter, outer = self._emitter, self._emitter.loop_start
        emitter.loop_start = emitter.steps if outer is None else outer
        try:
            if self._goes_on(0) is not False:
                self._add()
        finally:
            emitter.loop_start = outer

    def _add(self) -> None:
        emitter = self._emitter
        before, time = emitter.working_nodes, emitter.state.time
        trial, formals, results = self._settle(time)
        nodes = [node for node in trial.builder.graph.walk() if node not in emitter.incidental]
        nodes = [node for node in nodes if node.kind is NodeKind.OP and not node.bodies]
        shapes = (each.shape for node in nodes for each in node.outputs)
        is_vague = emitter.is_sized and any(each is None or None in each for each in shapes)
        prefers_unrolled = is_vague or bool(trial.error) or emitter.working_nodes == before
        trips = self._count if isinstance(self._count, int) else None
        if prefers_unrolled or self._test:
            unrolled, counted = self._unroll(_MOST_UNROLLED // (len(trial.builder.graph.nodes) + 1))
            if counted is not None and prefers_unrolled:
                unrolled.adopt(emitter)
                return
            trips = trips if counted is None else counted
        self._add_node(trial, formals, results, trips)

    def _goes_on(self, trip: int) -> bool | None:
        if self._test:
            test = self._test()
            return test if isinstance(test, bool) else None
        return trip < self._count if isinstance(self._count, int) else None

    def _unroll(self, most: int) -> tuple[_Trial, int | None]:
        """Run trip after trip. Return also how many there were, if that is certain and few."""
        trial, last_step = _Trial(), (self._emitter.loop_start or 0) + _MOST_UNROLLING_STEPS

        def run() -> int | None:
            for trip in range(most + 1):
                if not (goes_on := self._goes_on(trip)):
                    return None if goes_on is None else trip
                if self._emitter.steps > last_step:
                    break
                self._body(trip)
            return None

        is_too_long = isinstance(self._count, int) and self._count > most
        counted = None if is_too_long else trial.run(self._emitter, run)
        return trial, 0 if trial.error else counted

    def _settle(self, time: int) -> tuple[_Trial, dict[_Path, Value], dict[_Path, Value]]:
        """Run the body until it is known what varies. Return it, with its inputs and results."""
        emitter, state = self._emitter, self._emitter.state
        while True:
            emitter.step(_STEPS_PER_READING)
            trial, known = _Trial(), dict(self._variables)
            builder = trial.builder
            counter = None if self._test else builder.input("trip", scope=emitter.scope)
            formals = {
                path: emitter.typed(
                    state.new(
                        builder.input(str(path[0][1]).rstrip("0123456789"), scope=emitter.scope)
                    ),
                    each._replace(length=dims.anonymous(f"{time}_{at}")) if each.is_list else each,
                )
                for at, (path, each) in enumerate(known.items())
            }
            start = self._with(formals)
            trial.changes.update(start)
            trip = counter and emitter.typed(counter, named("int"))
            trial.run(emitter, lambda: self._body(trip))  # noqa: B023
            ends: dict[_Path, Item] = {}
            for slot, item in list(trial.changes.items()):
                if state.existed(slot, time) and state.get(slot) is not UNSET:
                    ends.update(self._differing((slot,), start.get(slot, state.get(slot)), item))
            results = {}
            for path, item in ends.items():
                results[path] = value = trial.run(emitter, lambda: emitter.value_of(item))  # noqa: B023
                old = known.get(path) or self._type(self._initial(path))
                new = trial.run(emitter, lambda: self._type(value))  # noqa: B023
                self._variables[path] = merged(old, new)
            self._variables = {p: t for p, t in self._variables.items() if not self._is_inside(p)}
            if self._variables == known:
                return trial, formals, results

    def _type(self, item: Item) -> Type:
        known = self._emitter.type_of(item)
        tensor = known.tensor and Tensor(known.tensor.dtype, known.tensor.shape)
        return known._replace(tensor=tensor, length=None)

    def _is_inside(self, path: _Path) -> bool:
        return any(path[:depth] in self._variables for depth in range(1, len(path)))

    def _initial(self, path: _Path) -> Item:
        item = self._emitter.state.get(path[0])
        for key in path[1:]:
            item = item[key]
        return item

    def _with(self, values: dict[_Path, Value]) -> Changes:
        """Return the slots that vary, with these values in the place of their parts."""
        prefixes = {path[:depth] for path in values for depth in range(1, len(path))}

        def part(path: _Path) -> Item:
            item = values.get(path) or self._initial(path)
            if path not in prefixes:
                return item
            keys = _common_keys(item, item) or ()
            return _rebuilt(self._emitter, item, {key: part((*path, key)) for key in keys})

        slots: list[Slot] = [path[0] for path in values]
        return {slot: part((slot,)) for slot in slots}

    def _differing(self, path: _Path, start: Item, end: Item) -> Iterator[tuple[_Path, Item]]:
        """Yield each part that varies, with what it holds after a trip."""
        self._emitter.step()
        # A list is compared item by item only where it is changed in place.
        is_open = isinstance(start, tuple) or (len(path) == 1 and not path[0][1])
        keys = _common_keys(start, end) if is_open else None
        if path not in self._variables and keys is not None:
            for key in keys:
                yield from self._differing((*path, key), start[key], end[key])
        elif path in self._variables or not _is_same(start, end):
            yield path, end

    def _add_node(
        self,
        trial: _Trial,
        formals: dict[_Path, Value],
        results: dict[_Path, Value],
        trips: int | None,
    ) -> None:
        emitter, body = self._emitter, trial.builder
        operands = {f"initial_{at}": self._initial(path) for at, path in enumerate(formals)}
        if isinstance(self._count, Value):
            operands["count"] = self._count
        node = emitter.node("Loop", operands, {} if trips is None else {"trips": trips})
        outputs = {}
        for path, formal in formals.items():
            result = results.get(path, formal)
            body.output(formal.producer.name, result, emitter.scope)
            known = self._variables[path]
            if known.is_list:
                lengths = [emitter.type_of(each).length for each in (result, formal)]
                growth = dims.multiply(dims.subtract(*lengths), trips)
                length = dims.add(emitter.type_of(self._initial(path)).length, growth)
                known = known._replace(length=None if dims.is_unknown(length) else length)
            outputs[path] = emitter.output(node, known)
        first = len(body.graph.inputs) - len(formals)
        places = [*[None] * first, *range(len(formals))]
        carried = {first + at: at for at in range(len(formals))}
        emitter.builder.loop(node, body.graph, places, carried=carried)
        emitter.state.adopt(self._with(outputs))
        emitter.state.adopt_calls(trial.changes)
