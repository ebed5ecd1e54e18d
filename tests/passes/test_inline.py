import pytest

from exporter.errors import LimitError
from exporter.ir import Binding, Body, BodyKind, GraphBuilder, validate
from exporter.passes.inline import inline
from tests.support.graphs import at
from tests.support.samples import op, while_loop


def opened(graph):
    flat = inline(graph)
    validate(flat)
    assert not any(node.bodies for node in flat.nodes)
    return flat


def wiring(graph):
    return {node.path: [each.path for each in node.producers()] for node in opened(graph).nodes}


def call(builder, function, *inputs, name="f"):
    result = op(builder, "Call", *inputs, name=name)
    bindings = tuple(map(Binding, range(len(inputs))))
    result.producer.bodies = (Body(BodyKind.CALL, function.graph, bindings),)
    return result


def test_a_lost_operand_that_a_call_hands_back_leaves_the_output_without_an_edge():
    main, function = GraphBuilder(), GraphBuilder()
    function.output("r", function.input("p"))
    main.output("y", call(main, function, None))
    assert wiring(main.graph) == {"y": []}


def test_nested_calls_resolve_to_real_producers_in_operand_order():
    main, outer, inner = GraphBuilder(), GraphBuilder(), GraphBuilder()
    inner.output("r", op(inner, "Sub", inner.input("p"), inner.input("q")))
    p, q = outer.input("p"), outer.input("q")
    outer.output("r", call(outer, inner, q, p, name="swap"))
    a, b = main.input("a"), main.input("b")
    main.output("y", call(main, outer, call(main, outer, a, b), a))
    assert wiring(main.graph) == {
        "a": [],
        "b": [],
        "f/swap/Sub": ["b", "a"],
        "f_2/swap/Sub": ["a", "f/swap/Sub"],
        "y": ["f_2/swap/Sub"],
    }
    assert [node.op for node in main.graph.nodes].count("Call") == 2


def test_a_loop_variable_reads_its_start_and_its_next_value():
    assert wiring(while_loop()) == {
        "start": [],
        "limit": [],
        "step": [],
        "loop/i": ["start", "loop/body/Add"],
        "loop/cond/Less": ["loop/i", "limit"],
        "loop/body/Add": ["loop/i", "step"],
        "loop": ["start", "limit", "loop/cond/Less", "loop/body/Add", "limit"],
        "y": ["loop"],
    }


def test_a_slice_keeps_its_own_shape():
    main, body = GraphBuilder(), GraphBuilder()
    body.output("r", op(body, "Neg", body.input("row", "float32", (3,))))
    scan = op(main, "Scan", main.input("x", "float32", (5, 3))).producer
    scan.bodies = (Body(BodyKind.BODY, body.graph, (Binding(0, sliced=True),)),)
    (row,) = at(opened(main.graph), "Scan/body/Neg").inputs
    assert (row.shape, row.producer.inputs[0].shape) == ((3,), (5, 3))


def test_control_edges_pass_through_a_call():
    main, function = GraphBuilder(), GraphBuilder()
    function.output("r", op(function, "Last", op(function, "First", function.input("p"))))
    before, result = op(main, "Before"), call(main, function, main.input("x"))
    result.producer.control_inputs = (before.producer,)
    op(main, "After").producer.control_inputs = (result.producer,)
    edges = wiring(main.graph)
    assert (edges["f/First"], edges["After"]) == (["x", "Before"], ["f/Last"])


def test_a_recursive_function_opens_once():
    main, function = GraphBuilder(), GraphBuilder()
    function.output("r", call(function, function, op(function, "Dec", function.input("n"))))
    main.output("y", call(main, function, main.input("x")))
    assert wiring(main.graph) == {"x": [], "f/Dec": ["x"], "f/f": ["f/Dec"], "y": ["f/f"]}
    assert at(opened(main.graph), "f/f").attrs["calls"] == ("f",)


@pytest.mark.parametrize(("depth", "calls"), [(60, 2), (5000, 1)], ids=["size", "depth"])
def test_runaway_inlining_is_refused(depth, calls):
    function = GraphBuilder()
    function.output("r", function.input("p"))
    for _ in range(depth):
        caller = GraphBuilder()
        value = caller.input("p")
        for _ in range(calls):
            value = call(caller, function, value)
        caller.output("r", value)
        function = caller
    with pytest.raises(LimitError):
        inline(function.graph)
