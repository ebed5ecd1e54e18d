"""Takes out of a graph what must not be written: weights, data, and the paths of this machine."""

from __future__ import annotations

from dataclasses import replace

from exporter.ir import Attr, Graph, Tensor
from exporter.ir.gc_pause import many_objects
from exporter.ir.learned_numbers import without_learned_numbers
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
