"""Scopes from the modules that PyTorch's dynamo exporter records, one for each call."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from exporter import limits
from exporter.ir import Node, NodeKind, Scope
from exporter.readers.onnx.metadata import Origin


@dataclass(slots=True, eq=False)
class _Call:
    """One call of a module."""

    scope: Scope
    number: int = 0
    left_at: int | None = None
    """The position of the first op outside it that reads one of its results."""


def scope_by_modules(ops: list[Node], origins: Mapping[Node, Origin]) -> set[Node]:
    """Use the modules that the exporter recorded, and return the nodes that have them.

    Calls of one module are recorded alike. A new one starts where data comes back into it, or
    where its ops begin again.
    """
    repeats = _repeats(ops, origins)
    latest: dict[tuple[Scope, str], _Call] = {}
    seen: dict[Node, tuple[int, list[_Call]]] = {}
    for position, node in enumerate(ops):
        modules = origins[node].modules if node in origins else None
        if modules is None:
            continue
        limits.NESTING.check(len(modules))
        sources = [seen[each.producer] for each in node.inputs if each and each.producer in seen]
        node.name = node.name.removeprefix("node_")
        calls: list[_Call] = []
        for parent, module in zip(("", *modules), modules, strict=False):
            *outer, own = module.removeprefix(f"{parent}.").split(".")
            scope = (*node.scope, *outer)
            call = latest.setdefault((scope, own), _Call((*scope, own)))
            is_entered_again = call.left_at is not None and any(
                made_at >= call.left_at and call not in inside for made_at, inside in sources
            )
            if is_entered_again or module == repeats.get(node):
                number = call.number + 1
                call = latest[scope, own] = _Call((*scope, f"{own}_call{number + 1}"), number)
            calls.append(call)
            node.scope = call.scope
        for _, inside in sources:
            for call in inside:
                if call.left_at is None and call not in calls:
                    call.left_at = position
        seen[node] = position, calls if _computes_data(node) else []
    return set(seen)


def _computes_data(node: Node) -> bool:
    """Leave out shape arithmetic, which the optimiser shares between modules and calls."""
    return node.kind is NodeKind.OP and any(each.dtype != "int64" for each in node.outputs)


def _repeats(ops: list[Node], origins: Mapping[Node, Origin]) -> dict[Node, str]:
    """Return, for each op that starts a call right after another, the module so called.

    Such calls show as a run of a module's ops that is one sequence over and over.
    """
    recorded = ((node, origins[node].modules) for node in ops if node in origins)
    paths = {node: path for node, path in recorded if path is not None and _computes_data(node)}
    starts: dict[Node, str] = {}
    deepest = max(map(len, paths.values()), default=0)
    limits.NESTING.check(deepest)
    for depth in range(deepest, 0, -1):
        outer = {node: path[:depth] for node, path in paths.items()}
        for modules, group in groupby(outer, outer.__getitem__):
            run = list(group) if len(modules) == depth else []
            if not any(origins[node].is_in_layer for node in run):
                continue  # Plain arithmetic repeats itself within one call, as in `x * x * x`.
            children = {paths[node][depth : depth + 1] for node in run}
            if len(children) == 1 and children != {()}:
                continue  # The module may just loop over its one child.
            period = _period([_step(node, origins[node], depth) for node in run])
            starts.update(dict.fromkeys(run[period::period], modules[-1]))
    return starts


def _step(node: Node, origin: Origin, depth: int) -> Hashable:
    """Return what is the same for an op in each call of the module at this depth."""
    inside = (origin.modules or ())[depth - 1 :]
    weights = tuple(each for each in node.producers() if each.kind is NodeKind.PARAMETER)
    return node.op, inside, origin.frames[-len(inside) :], weights


def _period(steps: Sequence[Hashable]) -> int:
    """Return the length of the shortest sequence of which the steps are whole repeats."""
    lengths = (each for each in range(1, len(steps) + 1) if len(steps) % each == 0)
    return next(each for each in lengths if steps[each:] == steps[:-each])
