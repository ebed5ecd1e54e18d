import pytest

from exporter import ExportError
from exporter.ir import Binding, Body, BodyKind, Tensor, validate
from exporter.ir.tensors import format_shape
from tests.support.graphs import at
from tests.support.samples import chain, while_loop


def rebind(graph, *bindings):
    loop = at(graph, "loop")
    loop.bodies = (Body(BodyKind.BODY, loop.bodies[1].graph, bindings),)


FAULTS = {
    "listed twice": lambda graph: graph.nodes.append(graph.nodes[0]),
    "'x', which it cannot see": lambda g: at(g, "Add").inputs.extend(chain(0).nodes[0].outputs),
    "'Add', which it cannot see": lambda g: at(g, "loop").inputs.extend(at(g, "Add").outputs),
    "does not produce": lambda graph: (
        at(graph, "start").outputs.insert(0, None) or graph.nodes.reverse()
    ),
    "malformed shape": lambda graph: at(graph, "loop").add_output("int32", (-1,)),
    "malformed attribute 'a'": lambda graph: at(graph, "loop").attrs.update(a=[1]),
    "malformed attribute 'b'": lambda g: at(g, "loop").attrs.update(b=Tensor("int8", (2,), (1,))),
    "exactly one value": lambda graph: at(graph, "y").inputs.clear(),
    "does not bind each input": lambda graph: rebind(graph, Binding(0)),
    "an operand that it does not have": lambda graph: rebind(graph, Binding(0), Binding(2)),
    "feeds back a result": lambda graph: rebind(graph, Binding(0), Binding(1, feedback=2)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(message):
    graph = while_loop()
    validate(graph)
    FAULTS[message](graph)
    with pytest.raises(ExportError, match=message):
        validate(graph)


def test_unknown_rank_unknown_size_and_scalar_are_spelled_apart():
    shapes = [None, (None,), (), (1, None), ("max", 3)]
    assert list(map(format_shape, shapes)) == ["?", "[?]", "scalar", "1x?", "[max, 3]"]
