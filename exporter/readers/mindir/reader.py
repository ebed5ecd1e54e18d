"""A MindIR model as a graph."""

from __future__ import annotations

from exporter.errors import IncompleteGraphWarning
from exporter.ir import Graph, NodeKind, Tensor, Value
from exporter.ir.text import name_some
from exporter.readers.mindir.abstract_values import AbstractValue
from exporter.readers.mindir.container import parse
from exporter.readers.mindir.emitter import Emitter, add_outputs
from exporter.readers.mindir.interpreter import Interpreter
from exporter.readers.mindir.ops import STATISTICS
from exporter.readers.mindir.program import Formal, decode
from exporter.readers.mindir.scopes import place_weights, separate_calls
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request


def read(file: ModelFile, request: Request) -> Graph:
    """Return the graph of a MindIR file."""
    program = decode(parse(file))
    main = program.functions[0]
    emitter = Emitter(main.name)
    graph = emitter.builder.graph
    arguments = [_input(emitter, formal) for formal in main.formals]
    weights = {name: _weight(emitter, *weight) for name, weight in program.weights.items()}
    emitter.homes.update(dict.fromkeys(graph.nodes, emitter))
    interpreter = Interpreter(program, weights)
    emitter.result(interpreter.run(main, arguments, emitter), "output")
    for each in graph.graphs():
        separate_calls(each)
    place_weights(graph)
    if calls := interpreter.closed_calls:
        request.warn(
            IncompleteGraphWarning(
                f"Which function {name_some([node.path for node in calls])} calls is known only at "
                "run time, so its ops are not drawn. Export that function on its own to see them."
            )
        )
    return graph


def _input(emitter: Emitter, formal: Formal) -> AbstractValue:
    node = emitter.builder.node("Placeholder", formal.label, kind=NodeKind.INPUT)
    return add_outputs(node, formal.type or Tensor(None, None))


def _weight(emitter: Emitter, path: str, type: Tensor) -> Value:
    if path.endswith(STATISTICS):
        return emitter.builder.buffer(path, type.dtype, type.shape)
    return emitter.builder.parameter(path, type.dtype, type.shape)
