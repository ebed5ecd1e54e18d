"""A CNTK model as a graph: one node for each primitive and variable, one scope for each block."""

from __future__ import annotations

from collections import Counter, defaultdict

from exporter.ir import Graph, GraphBuilder, Node, Scope, Shape, Tensor, Value
from exporter.ir.graph import common_scope
from exporter.ir.tensors import element_count
from exporter.readers.cntk.container import dictionary
from exporter.readers.cntk.inference import BATCH_AXIS, add_types
from exporter.readers.cntk.model import Function, Kind, Model, Type, Variable, decode
from exporter.readers.cntk.ops import OPERAND_NAMES
from exporter.readers.cntk.settings import attributes
from exporter.readers.cntk.wiring import Port, Source, Wiring, output_count
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import warn_of_unknown_shapes

_SYMBOLS = {BATCH_AXIS: "batch", "defaultDynamicAxis": "sequence"}


def read(file: ModelFile, request: Request) -> Graph:
    """Return the graph of a model file."""
    graph = _Translator(decode(dictionary(file))).builder.graph
    warn_of_unknown_shapes(
        [node for node in graph.nodes if any(value.shape is None for value in node.outputs)],
        request,
        "A CNTK file stores none, and these cannot be worked out. Their edges are still right.",
    )
    return graph


class _Translator:
    """Adds all nodes first and connects them afterwards, because recurrences are cycles."""

    def __init__(self, model: Model) -> None:
        self.builder = GraphBuilder(model.name)
        self._wiring = wiring = Wiring(model)
        results = wiring.results()
        self._types: dict[Value | None, Type] = {}
        self._scopes = _block_scopes(wiring)
        self._nodes: dict[Function, Node] = {}
        self._variables: dict[str, Value] = {}
        homes: dict[str, list[Scope]] = defaultdict(list)
        for function, operands in wiring.operands.items():
            for operand in operands:
                if isinstance(operand, Variable):
                    homes[operand.uid].append(self._scope(function))
        for uid, scopes in homes.items():
            self._add_variable(model.variables[uid], common_scope(scopes))
        for function in wiring.operands:
            self._add_primitive(function)
        for function, operands in wiring.operands.items():
            self._nodes[function].inputs = [self._value(operand) for operand in operands]
        for number, result in enumerate(results):
            name = f"output_{number}" if len(results) > 1 else "output"
            self.builder.output(name, self._value(result))
        self._add_types(model)

    def _add_types(self, model: Model) -> None:
        """Start from the types stored on placeholders: block arguments and forward references."""
        for uid, variable in model.variables.items():
            if None not in variable.type and self._wiring.is_needed(uid):
                self._types.setdefault(self._value(self._wiring.source(uid)), variable.type)
        add_types(self.builder.graph, self._types)
        for value, known in self._types.items():
            if value:
                value.dtype, value.shape = known.dtype, _shape(known)

    def _scope(self, function: Function) -> Scope:
        blocks = self._wiring.blocks[function]
        return self._scopes[blocks[-1]] if blocks else ()

    def _add_variable(self, variable: Variable, scope: Scope) -> None:
        name, dtype, shape = _name(variable), variable.type.dtype, _shape(variable.type)
        if variable.kind is Kind.PARAMETER:
            trainable = variable.needs_gradient
            value = self.builder.parameter(name, dtype, shape, scope, trainable=trainable)
        elif variable.kind is Kind.CONSTANT:
            values = variable.values
            values = values if values and len(values) == element_count(shape) else None
            value = self.builder.constant(name, Tensor(dtype, shape, values), scope)
        else:
            value = self.builder.input(name, dtype, shape)
        if variable.is_sparse:
            value.producer.attrs["sparse"] = True
        _identify(value.producer, variable)
        self._variables[variable.uid], self._types[value] = value, variable.type

    def _add_primitive(self, function: Function) -> None:
        node = self._nodes[function] = self.builder.node(
            function.op,
            _name(function),
            self._scope(function),
            attrs=attributes(function),
        )
        if len(names := OPERAND_NAMES.get(function.op, ())) == len(function.inputs):
            node.input_names = names
        if blocks := self._wiring.blocks[function]:
            node.attrs["block"] = blocks[-1].op
        _identify(node, function)
        self._value(Port(function, output_count(function) - 1))

    def _value(self, source: Source) -> Value:
        if isinstance(source, Variable):
            if source.uid not in self._variables:
                self._add_variable(source, ())
            return self._variables[source.uid]
        node = self._nodes[source.function]
        # How many outputs a user's function has shows only in those that are read.
        while len(node.outputs) <= source.number:
            node.add_output()
        return node.outputs[source.number]


def _block_scopes(wiring: Wiring) -> dict[Function, Scope]:
    """Give each block a scope of its own, even where it shares its name with another."""
    scopes: dict[Function, Scope] = {}
    uses: Counter[Scope] = Counter()
    blocks = [function for function in wiring.blocks if function.root is not None]
    for block in sorted(blocks, key=lambda block: len(wiring.blocks[block])):
        outer = scopes[wiring.blocks[block][-1]] if wiring.blocks[block] else ()
        wanted = scope = (*outer, _name(block))
        while uses[scope]:
            uses[wanted] += 1
            scope = (*outer, f"{wanted[-1]}_{uses[wanted]}")
        uses[scope] += 1
        scopes[block] = scope
    return scopes


def _name(item: Function | Variable) -> str:
    return (item.name or item.uid).replace(".", "-")


def _identify(node: Node, item: Function | Variable) -> None:
    node.attrs["uid"] = item.uid
    if item.name and item.name != node.name:
        node.original_name = item.name


def _shape(known: Type) -> Shape:
    """Return a shape as CNTK's Python users see it: batch, sequence, then the static axes."""
    if known.dims is None or known.dynamic is None:
        return None
    return (*(_SYMBOLS.get(name, name) for name in reversed(known.dynamic)), *known.dims)
