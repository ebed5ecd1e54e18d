"""Orders and components of any directed graph. None recurses, and each takes linear time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def dependency_order(items: Collection[T], reads: Callable[[T], Iterable[T]]) -> list[T]:
    """Put each item after those that it reads, as far as cycles allow, and else keep the order.

    What an item reads outside `items` is ignored.
    """
    unvisited = set(items)
    ordered: list[T] = []
    for start in items:
        if start not in unvisited:
            continue
        unvisited.remove(start)
        stack = [(start, iter(reads(start)))]
        while stack:
            item, remaining = stack[-1]
            for read in remaining:
                if read in unvisited:
                    unvisited.remove(read)
                    stack.append((read, iter(reads(read))))
                    break
            else:
                ordered.append(item)
                stack.pop()
    return ordered


def on_a_cycle(ordered: Iterable[T], reads: Callable[[T], Iterable[T]]) -> T | None:
    """Return an item of a `dependency_order` that depends on itself, if there is one."""
    positions = {item: position for position, item in enumerate(ordered)}
    late = (r for item, at in positions.items() for r in reads(item) if positions.get(r, -1) >= at)
    return next(late, None)


def readers_of(items: Iterable[T], reads: Callable[[T], Iterable[T]]) -> defaultdict[T, list[T]]:
    """Map each item that is read to its readers, in their order and once for each reading."""
    readers = defaultdict(list)
    for item in items:
        for read in reads(item):
            readers[read].append(item)
    return readers


def reached_from(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> dict[T, T]:
    """Map the starts, and all that they lead to, to the nearest start."""
    origins = {start: start for start in starts}
    pending = list(origins)
    for item in pending:  # The list grows as we go.
        for neighbour in neighbours(item):
            if neighbour not in origins:
                origins[neighbour] = origins[item]
                pending.append(neighbour)
    return origins


def strong_components(items: Collection[T], reads: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """Return the largest groups of items that all reach one another (Kosaraju's algorithm)."""
    found = readers_of(items, reads)
    readers = {item: found[item] for item in items}
    components = []
    for start in reversed(dependency_order(items, reads)):
        component, pending = [], [start]
        for item in pending:  # The list grows as we go.
            if item in readers:
                component.append(item)
                pending += readers.pop(item)
        if component:
            components.append(component)
    return components
