"""What counts as the model, and what is only a name or a record of where it came from."""

from __future__ import annotations

from exporter.ir import Attr, Category, FunctionAttr, Graph, Node, NodeKind, Shape

Type = tuple[str | None, Shape, str | None]

_LABELS = frozenset(
    """module block uid shared_name debug_name frame_name output_name parameter_name
    original_op_names""".split()  # noqa: SIM905
)
"""Attributes that only name a class, a variable, a loop or the node itself."""


def operation(node: Node) -> str:
    """Return the op type. A literal is the same however its format spells it."""
    return "Const" if node.kind is NodeKind.CONSTANT else node.op


def settings(node: Node, native: bool) -> dict[str, Attr]:
    """Return the attributes that say what a node computes, sorted by name."""
    found: dict[str, Attr] = {}
    is_control_flow = node.category is Category.CONTROL
    for key, attr in sorted(node.attrs.items()):
        is_annotation = key in _LABELS or (native and key.startswith("_"))
        if is_annotation or (key == "value" and node.kind.is_weight):
            continue
        if is_control_flow and key == "calls" and isinstance(attr, tuple):
            # A recursive call names a scope that it is in. How far out that is needs no names.
            found[key] = tuple(len(node.scope) - len(str(each).split("/")) for each in attr)
        elif not (is_control_flow and _names_functions(attr)):  # Their bodies are compared.
            found[key] = attr
    return found


def _names_functions(attr: Attr) -> bool:
    return isinstance(attr[0] if isinstance(attr, tuple) and attr else attr, FunctionAttr)


def port_names(node: Node) -> tuple[str, ...]:
    """Return the roles of the operands that are given, without the names that they may hold.

    Control flow names its operands after values, and `lstm_1.kernel` starts with a layer's name.
    """
    if node.category is Category.CONTROL:
        return ()
    pairs = zip(node.input_names, node.inputs, strict=False)
    return tuple([name.rpartition(".")[2] for name, value in pairs if value])


def types(node: Node, with_symbols: bool) -> tuple[Type, ...]:
    """Return each output's type. Symbols count only on inputs: all others follow from those."""
    keep = with_symbols and node.kind is NodeKind.INPUT
    return tuple([(v.dtype, v.shape if keep else _sizes(v.shape), v.layout) for v in node.outputs])


def _sizes(shape: Shape) -> Shape:
    if shape is None or str not in map(type, shape):
        return shape
    return tuple([None if isinstance(dim, str) else dim for dim in shape])


def symbols_count(before: Graph, after: Graph) -> bool:
    """Tell whether to compare symbols. As many symbols under other names are a renaming."""
    old, new = (
        {
            dim
            for node in graph.inputs
            for value in node.outputs
            for dim in value.shape or ()
            if isinstance(dim, str)
        }
        for graph in (before, after)
    )
    return old == new or len(old) != len(new)
