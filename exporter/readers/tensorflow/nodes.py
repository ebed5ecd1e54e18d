"""One `NodeDef` as a node with its outputs, but no edges yet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import (
    Attr,
    Category,
    DTypeAttr,
    GraphBuilder,
    Node,
    NodeKind,
    Scope,
    Shape,
    ShapeAttr,
    Tensor,
)
from exporter.readers.tensorflow.attrs import read_attr
from exporter.readers.tensorflow.definitions import KINDS, Port, known_ops, ports
from exporter.readers.tensorflow.ops import TABLE
from exporter.readers.toolkit.scopes import split_path

STORED_SHAPES = "_output_shapes"

_LAST_AMBIGUOUS_VERSION = 21
"""Up to this version of GraphDef, a placeholder's empty shape meant an unknown one."""
_SPATIAL = (Category.CONVOLUTION, Category.POOLING, Category.NORMALIZATION)
_SAMPLE = 100
"""Among so many ops of a graph that we wrote, some have outputs."""
_NO_PORT = Port("", None)


class _Output(NamedTuple):
    dtype: str | None
    shape: Shape
    port_name: str | None = None
    layout: str | None = None


@dataclass(frozen=True, slots=True)
class _Template:
    """All that follows from an op type and its attributes, which most nodes share with others."""

    attrs: dict[str, Attr]
    kind: NodeKind
    category: Category
    input_names: tuple[str, ...]
    outputs: list[_Output]


class NodeReader:
    """Makes the nodes of one GraphDef and of its functions."""

    def __init__(self, graph_def: Any, op_defs: Iterable[Any]) -> None:
        self.is_export = _is_export(graph_def)
        functions = (function.signature for function in graph_def.library.function)
        # The op types of an export may be another framework's, under the same names.
        known = {} if self.is_export else known_ops()
        self._op_defs = {**known, **{each.name: each for each in (*op_defs, *functions)}}
        self._version = graph_def.versions.producer
        self._templates: dict[tuple[Any, ...], _Template] = {}
        self._attrs: dict[bytes, Attr] = {}
        self._extra_ports = 0
        self.names_functions = False
        """Whether an attribute of any node so far does."""

    def add(self, builder: GraphBuilder, proto: Any, full_name: str, prefix: Scope) -> Node:
        """Add a node. A name that starts with `prefix` loses it."""
        op, stored = proto.op, proto.attr
        if not op:
            raise MalformedError(f"the node {full_name!r} has no op")
        key = (op, *[(name, stored[name].SerializeToString()) for name in stored])
        template = self._templates.get(key)
        if template is None:
            template = self._template(
                op, {name: self._attr(stored, name, b) for name, b in sorted(key[1:])}
            )
            if op != "Const":
                self._templates[key] = template
        scope, name = split_path(full_name) if "/" in full_name else ((), full_name)
        if prefix and scope[: len(prefix)] == prefix:
            scope = scope[len(prefix) :]
        node = builder.node(
            op, name, scope, kind=template.kind, category=template.category, attrs=template.attrs
        )
        node.input_names, node.device = template.input_names, proto.device or None
        if name != full_name and node.path != full_name:
            node.original_name = full_name
        if len(template.outputs) > 1:
            self.count_ports(len(template.outputs) - 1)
        for dtype, shape, port_name, layout in template.outputs:
            node.add_output(dtype, shape, layout=layout, port_name=port_name)
        return node

    def count_ports(self, count: int) -> None:
        """Charge ports to the limit on nodes: a few bytes can declare any number of them."""
        self._extra_ports += count
        limits.NODES.check(self._extra_ports)

    def knows(self, op: str) -> bool:
        """Tell whether there is a definition of an op type."""
        return op in self._op_defs

    def _attr(self, stored: Any, name: str, serialized: bytes) -> Attr:
        if serialized in self._attrs:
            return self._attrs[serialized]
        attr = read_attr(stored[name])
        self.names_functions |= stored[name].HasField("func") or bool(stored[name].list.func)
        if not isinstance(attr, Tensor):
            self._attrs[serialized] = attr
        return attr

    def _template(self, op: str, attrs: dict[str, Attr]) -> _Template:
        shapes = stored_shapes(attrs.pop(STORED_SHAPES, None))
        inputs = outputs = None
        if op_def := self._op_defs.get(op):
            inputs = ports(op_def, op_def.input_arg, attrs)
            outputs = ports(op_def, op_def.output_arg, attrs)
        if outputs is not None:
            shapes = shapes[: len(outputs)]
        pairs = zip_longest(outputs or (), shapes)
        found = [_output(port or _NO_PORT, shape) for port, shape in pairs]
        category = TABLE.category(op)
        if op in KINDS or (found and self.is_export):
            found[:1] = [self._declared(op, attrs, found[0] if found else _Output(None, None))]
        layout = attrs.get("data_format")
        if found and category in _SPATIAL and isinstance(layout, str):
            found[0] = found[0]._replace(layout=layout)
        kind = KINDS.get(op, NodeKind.OP)
        return _Template(attrs, kind, category, tuple(port.name for port in inputs or ()), found)

    def _declared(self, op: str, attrs: Mapping[str, Attr], output: _Output) -> _Output:
        """Add what a source's own attributes say. A variable's handle stands for its content."""
        value, dtype, shape = attrs.get("value"), attrs.get("dtype"), attrs.get("shape")
        if KINDS.get(op) is NodeKind.CONSTANT and isinstance(value, Tensor):
            return output._replace(dtype=value.dtype, shape=value.shape)
        is_handle = op == "VarHandleOp"
        if isinstance(dtype, DTypeAttr) and (is_handle or output.dtype is None):
            output = output._replace(dtype=dtype.dtype)
        if isinstance(shape, ShapeAttr) and (is_handle or output.shape is None):
            is_old = op == "Placeholder" and self._version <= _LAST_AMBIGUOUS_VERSION
            if shape.shape != () or not (is_old or op == "Variable"):
                output = output._replace(shape=shape.shape)
        return output


def stored_shapes(attr: Attr) -> list[Shape]:
    """Return the shapes in an attribute that should list some."""
    listed = attr if isinstance(attr, tuple) else ()
    return [each.shape for each in listed if isinstance(each, ShapeAttr)]


def source_name(node: Node) -> str:
    """Return a node's name in its GraphDef or function."""
    return node.original_name or node.path


def _output(port: Port, shape: Shape) -> _Output:
    return _Output(port.dtype, shape, port.name or None)


def _is_export(graph_def: Any) -> bool:
    """Tell a graph that we wrote: it has no version, and every output's dtype and shape."""
    ops = (node for node in graph_def.node if node.op not in KINDS)
    shaped = (node.attr for node in graph_def.node if STORED_SHAPES in node.attr)
    return (
        not graph_def.HasField("versions")
        and not graph_def.library.function
        and any(STORED_SHAPES in node.attr for node in islice(ops, _SAMPLE))
        and all("dtype" in attrs and "shape" in attrs for attrs in shaped)
    )
