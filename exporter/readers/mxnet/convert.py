"""From a symbol to the graph. The file does not say which variables are weights; their use does."""

from __future__ import annotations

import re

from exporter.ir import BodyKind, Graph, GraphBuilder, Node, NodeKind, Scope, Shape, Value
from exporter.readers.mxnet.ops import DTYPES, NUMPY_TABLE, STORED_PORTS, TABLE, output_count
from exporter.readers.mxnet.parse import Port, Record, Symbol, parse
from exporter.readers.toolkit import ModelFile, Request, infer_shapes, split_path
from exporter.readers.toolkit.layers import OUTPUTS

_PREFIX_END = re.compile(r"(?<=[a-z]\d)_(?=[a-z_])|(?<=[a-z]\d\d)_(?=[a-z_])")
"""Gluon names an op by the blocks around it, each with a count: `stage1_conv0_fwd`."""
_WEIGHT_NAME = re.compile(r"[_.](weight|bias|gamma|beta|alpha|parameters)(_quantize)?$")
_RANGE_NAME = re.compile(r"_quantize_(min|max)$|_(weight|bias)_(min|max)$")
_STATISTIC_NAME = re.compile(r"(moving|running)_(mean|var)$")
_BRANCHES = (BodyKind.CONDITION, BodyKind.TRUE, BodyKind.FALSE)


def read(file: ModelFile, request: Request) -> Graph:
    """Read a symbol. Its inputs have no sizes unless the user gives them."""
    graph = _Converter(parse(file.text()), file.name, is_main=True).graph
    is_numpy = any(node.op.startswith("_np") for node in graph.walk())
    infer_shapes(graph, NUMPY_TABLE if is_numpy else TABLE, request)
    return graph


class _Converter(GraphBuilder):
    def __init__(self, symbol: Symbol, name: str, is_main: bool = False) -> None:
        super().__init__(name)
        self._records = symbol.nodes
        self._nodes: dict[int, Node] = {}
        kinds = _variable_kinds(symbol)
        fed = [at for at, kind in kinds.items() if kind is NodeKind.INPUT or not is_main]
        if is_main and all(re.fullmatch(r"data\d", symbol.nodes[at].name) for at in fed):
            fed.sort(key=lambda at: symbol.nodes[at].name)  # The order of a block's arguments.
        for at in fed:
            record = symbol.nodes[at]
            dtype = _dtype(record) if is_main else None
            self._nodes[at] = self.input(record.name, dtype, _shape(record)).producer
        self._kinds = kinds
        for at, record in enumerate(symbol.nodes):
            if record.op != "null":
                self._nodes[at] = self._op(record)
        for at, port in symbol.heads:
            name = symbol.nodes[at].name + f"_output{port or ''}"
            self.output(name, self._value((at, port), ()), OUTPUTS if is_main else ())

    def _op(self, record: Record) -> Node:
        scope, name = split_path(_PREFIX_END.sub("/", record.name.removesuffix("_fwd")))
        if any(
            self._kinds.get(at, NodeKind.INPUT) is not NodeKind.INPUT for at, _ in record.inputs
        ):
            scope, name = (*scope, name or record.op), ""
        inputs = [self._value(port, scope) for port in record.inputs]
        if record.op in ("BatchNorm", "CuDNNBatchNorm") and len(inputs) == 3:  # Before MXNet 0.9.
            inputs += [self.buffer(f"moving_{x}", "float32", None, scope) for x in ("mean", "var")]
        node = self.node(record.op, name, scope, inputs, attrs=record.settings)
        node.original_name = record.name if record.name not in ("", node.path) else None
        for _ in range(output_count(record.op, record.settings)):
            node.add_output()
        self._add_bodies(node, [_Converter(each, record.name).graph for each in record.subgraphs])
        return node

    def _value(self, port: Port, scope: Scope) -> Value:
        """Return an operand. A weight is made in the scope of its first reader."""
        at, output = port
        if at not in self._nodes:
            self._nodes[at] = self._weight(self._records[at], self._kinds[at], scope)
        node = self._nodes[at]
        if node.kind is not NodeKind.OP:
            return node.outputs[0]
        while len(node.outputs) <= output:
            node.add_output()
        return node.outputs[output]

    def _weight(self, record: Record, kind: NodeKind, scope: Scope) -> Node:
        name = re.split(r"(?<=\d)_|\.", record.name)[-1]
        if scope and f"{scope[-1]}_" in record.name:
            name = record.name.rpartition(f"{scope[-1]}_")[2]
        add = self.buffer if kind is NodeKind.BUFFER else self.parameter
        node = add(name, _dtype(record), _shape(record), scope).producer
        node.original_name = record.name or None
        return node

    def _add_bodies(self, node: Node, graphs: list[Graph]) -> None:
        """Attach the bodies of `foreach`, `while_loop` and `cond`, or a backend's fused ops."""

        def places(name: str) -> list[int]:
            found = node.attrs.get(name, ())
            return (
                [each for each in found if isinstance(each, int)]
                if isinstance(found, tuple)
                else []
            )

        match node.op, graphs:
            case "_foreach", [body]:
                data, states = places("in_data_locs"), places("in_state_locs")
                order = [*data, *states, *places("remain_locs")]
                results = range(len(body.outputs) - len(states), len(body.outputs))
                carried = dict(zip(states, results, strict=True))
                operands = sorted(range(len(order)), key=order.__getitem__)
                self.loop(node, body, operands, carried=carried, sliced=data)
            case "_while_loop", [condition, body]:
                states = places("func_var_locs")
                results = range(len(body.outputs) - len(states), len(body.outputs))
                self.branch(node, BodyKind.CONDITION, condition, places("cond_input_locs"))
                carried = dict(zip(states, results, strict=True))
                self.loop(node, body, places("func_input_locs"), carried=carried)
            case "_cond", [_, _, _]:
                for kind, part, graph in zip(
                    _BRANCHES, ("cond", "then", "else"), graphs, strict=True
                ):
                    self.branch(node, kind, graph, places(f"{part}_input_locs"))
            case _, [body] if (len(body.inputs), len(body.outputs)) == (len(node.inputs), 1):
                self.call(node, body)
            case _:
                for body in graphs:
                    self.branch(node, BodyKind.BODY, body, [None] * len(body.inputs))


def _variable_kinds(symbol: Symbol) -> dict[int, NodeKind]:
    used_as: dict[int, NodeKind] = {}
    for record in symbol.nodes:
        for (at, _), kind in zip(record.inputs[1:], STORED_PORTS.get(record.op, ()), strict=False):
            used_as[at] = kind
    return {
        at: used_as.get(at) or _kind_by_name(record)
        for at, record in enumerate(symbol.nodes)
        if record.op == "null"
    }


def _kind_by_name(record: Record) -> NodeKind:
    is_constant = "Constant" in str(record.settings.get("__init__")) and record.name.endswith(
        "const"
    )
    if is_constant or _STATISTIC_NAME.search(record.name) or _RANGE_NAME.search(record.name):
        return NodeKind.BUFFER
    is_gluons = record.settings.keys() & {"__lr_mult__", "__init__"}
    return NodeKind.PARAMETER if is_gluons or _WEIGHT_NAME.search(record.name) else NodeKind.INPUT


def _dtype(record: Record) -> str | None:
    return DTYPES.get(record.settings.get("__dtype__", 0), "float32")


def _shape(record: Record) -> Shape:
    """Return a variable's stated shape, in which a size that Gluon defers is 0 or -1."""
    shape = record.settings.get("__shape__")
    if not isinstance(shape, tuple) or not shape:
        return None
    return tuple(size if isinstance(size, int) and size > 0 else None for size in shape)
