"""A graph as a listing, one node to a line: what `print(graph)` shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

from exporter.ir.attrs import Attr, format_attr
from exporter.ir.graph import Graph, Node, Value
from exporter.ir.learned_numbers import without_learned_numbers
from exporter.ir.text import printable
from exporter.ir.vocabulary import NodeKind

T = TypeVar("T")

_LONGEST_SETTING = 60


def format_graph(graph: Graph) -> str:
    """List the main graph and then, once each, the graphs of its bodies."""
    graphs = graph.graphs()
    titles = _unique((each, each.name or ("main" if each is graph else "body")) for each in graphs)
    names = _unique((node, node.path) for each in graphs for node in each.nodes)
    attrs, lines = without_learned_numbers(graph), []
    for each in graphs:
        lines += ["", f"graph @{titles[each]}:"]
        lines += (
            f"  {_line(node, attrs.get(node, node.attrs), names, titles)}" for node in each.nodes
        )
    return "\n".join(map(printable, lines[1:]))


def _unique(named: Iterable[tuple[T, str]]) -> dict[T, str]:
    """Tell apart the uses of a name: `add`, `add#2`."""
    uses: Counter[str] = Counter()
    unique: dict[str, T] = {}
    for item, name in named:
        candidate = name
        while candidate in unique:
            uses[name] += 1
            candidate = f"{name}#{uses[name] + 1}"
        unique[candidate] = item
    return {item: name for name, item in unique.items()}


def _line(
    node: Node, attrs: Mapping[str, Attr], names: Mapping[Node, str], titles: Mapping[Graph, str]
) -> str:
    def name(producer: Node) -> str:  # A body that is printed alone may read outer values.
        return f"%{names.get(producer) or producer.path}"

    def reference(value: Value) -> str:
        return name(value.producer) + (f":{value.port}" if value.producer.outputs[1:] else "")

    results = ", ".join(f"{reference(value)}: {_type(value)}" for value in node.outputs)
    arguments = [reference(value) if value else "None" for value in node.inputs]
    arguments += (f"{key}={_short(format_attr(attr))}" for key, attr in attrs.items())
    arguments += (f"{body.kind}=@{titles[body.graph]}" for body in node.bodies)
    op = node.op if node.kind is NodeKind.OP else node.kind
    line = f"{results or name(node)} = {op}({', '.join(arguments)})"
    if node.control_inputs:
        line += f" after {', '.join(map(name, node.control_inputs))}"
    return f"{line}  # {node.mark}" if node.mark else line


def _type(value: Value) -> str:
    dims = ("...",) if value.shape is None else value.shape
    return f"{value.dtype or '?'}[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}..."
