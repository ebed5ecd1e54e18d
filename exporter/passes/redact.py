"""Takes out of a graph what must not be written: weights, data, and the paths of this machine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain, permutations, starmap

from exporter.ir import Attr, Graph, Node, Tensor
from exporter.ir.gc_pause import many_objects
from exporter.ir.learned_numbers import is_literal, without_learned_numbers
from exporter.passes.duplicate import duplicate
from exporter.sources import shareable_source, without_own_paths


def redact(graph: Graph, *, keeps_measured: bool = True) -> Graph:
    """Return a graph that can be shared. One that gives nothing away is returned as it is."""
    with many_objects():
        attrs = without_learned_numbers(graph, keeps_measured=keeps_measured)
        for node in graph.walk():
            for key, attr in attrs.get(node, node.attrs).items():
                if isinstance(attr, str | bytes | tuple | Tensor) and _shareable(attr) != attr:
                    attrs.setdefault(node, dict(node.attrs))[key] = _shareable(attr)
        sources = {x: shareable_source(x) for x in {node.source for node in graph.walk()} if x}
        name = without_own_paths(graph.name)
        if not attrs and name == graph.name and all(old == new for old, new in sources.items()):
            return graph
        shareable, copies = duplicate(graph)
        for node, copy in copies.items():
            copy.attrs, copy.source = attrs.get(node, copy.attrs), sources.get(node.source or "")
        shareable.name, shareable.is_redacted = name, graph.is_redacted or bool(attrs)
        return shareable


def forget(graph: Graph, data: Collection[tuple[Attr, ...]]) -> None:
    """Leave only the type of each literal whose elements are the user's data, in place."""
    for node in filter(is_literal, graph.walk()):
        for key, attr in node.attrs.items():
            if (elements := tuple(_elements(attr))) in data:
                like = attr if isinstance(attr, Tensor) else Tensor(None, (len(elements),))
                node.attrs[key], graph.is_redacted = replace(like, values=None), True


def _elements(attr: Attr) -> Iterator[Attr]:
    if isinstance(attr, Tensor):
        yield from attr.values or ()
    elif isinstance(attr, tuple):
        yield from chain.from_iterable(map(_elements, attr))
    else:
        yield attr


def redact_alike(before: Graph, after: Graph) -> list[Graph]:
    """Return copies of two graphs in which each has lost whatever the other has."""
    graphs = [duplicate(redact(each, keeps_measured=False))[0] for each in (before, after)]
    namesakes: defaultdict[str, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for side, graph in enumerate(graphs):
        for node in filter(is_literal, graph.walk()):
            namesakes[node.path][side].append(node)
    for old, new in chain.from_iterable(starmap(zip, namesakes.values())):
        for key in old.attrs.keys() & new.attrs.keys():
            for lost, kept in permutations((old.attrs[key], new.attrs[key])):
                if isinstance(lost, Tensor) and not lost.values and _is_of_type(kept, lost):
                    old.attrs[key] = new.attrs[key] = lost
    return graphs


def _is_of_type(attr: Attr, like: Tensor) -> bool:
    if isinstance(attr, Tensor):
        return (attr.dtype, attr.shape) == (like.dtype, like.shape)
    return like.shape == (len(list(_elements(attr))),)


def _shareable(attr: Attr) -> Attr:
    match attr:
        case str():
            return without_own_paths(attr)
        case bytes():
            text = without_own_paths(attr.decode(errors="surrogateescape"))
            return text.encode(errors="surrogateescape")
        case (str() | bytes() | tuple() | Tensor(), *_):
            return tuple(map(_shareable, attr))
        case Tensor(_, _, (str() | bytes(), *_) as texts):
            return replace(attr, values=_shareable(texts))  # type: ignore[arg-type]
    return attr
