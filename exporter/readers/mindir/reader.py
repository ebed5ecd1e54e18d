"""A MindIR model as a graph."""

from __future__ import annotations

from google.protobuf.message import DecodeError

from exporter.errors import IncompleteGraphWarning, MalformedError
from exporter.ir import Graph, NodeKind, Tensor, Value
from exporter.readers.mindir.canvas import Canvas, add_outputs
from exporter.readers.mindir.container import parse
from exporter.readers.mindir.interpreter import Interpreter
from exporter.readers.mindir.ops import STATISTICS
from exporter.readers.mindir.program import Formal, Program, decode
from exporter.readers.mindir.scopes import place_weights, separate_calls
from exporter.readers.mindir.terms import Term
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import name_some


def read(file: ModelFile, request: Request) -> Graph:
    """Return the graph of a MindIR file."""
    try:
        return _draw(decode(parse(file)), request)
    except (DecodeError, MalformedError) as error:
        raise file.damaged("a MindIR model", error) from error


def _draw(program: Program, request: Request) -> Graph:
    main = program.functions[0]
    canvas = Canvas(main.name)
    graph = canvas.builder.graph
    arguments = [_input(canvas, formal) for formal in main.formals]
    weights = {name: _weight(canvas, *weight) for name, weight in program.weights.items()}
    canvas.homes.update(dict.fromkeys(graph.nodes, canvas))
    interpreter = Interpreter(program, weights)
    canvas.result(interpreter.run(main, arguments, canvas), "output")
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


def _input(canvas: Canvas, formal: Formal) -> Term:
    node = canvas.builder.node("Placeholder", formal.label, kind=NodeKind.INPUT)
    return add_outputs(node, formal.type or Tensor(None, None))


def _weight(canvas: Canvas, path: str, type: Tensor) -> Value:
    if path.endswith(STATISTICS):
        return canvas.builder.buffer(path, type.dtype, type.shape)
    return canvas.builder.parameter(path, type.dtype, type.shape)
