"""What only other readers than PyTorch's make: bodies, and gradients without nodes."""

import numpy as np

from exporter.analysis.diagnosis.marking import diagnose
from exporter.ir import Binding, Body, BodyKind, Category, GraphBuilder, Mark
from exporter.running.statistics import record, record_gradient
from tests.support.graphs import only

NOISE = np.random.default_rng(0).normal(size=64)


def op(builder, name, inputs, array, category=Category.ELEMENTWISE):
    value = builder.node(name, "", (), inputs, category=category).add_output("float32", (64,))
    record(value, array)
    return value


def layer(builder, array):
    x = builder.input("x", "float32", (64,))
    record(x, NOISE)
    return op(builder, "dot", [x], array, Category.MATMUL)


def verdict(graph):
    warnings = []
    diagnose(graph, {"values": True}, warnings.append)
    return {node.op: node.mark for node in graph.walk() if node.mark}, str(only(warnings))


def test_the_origin_is_found_inside_a_call():
    outer, inner = GraphBuilder(), GraphBuilder()
    formal = inner.input("a", "float32", (64,))
    record(formal, NOISE - 9)
    inner.output("y", op(inner, "max", [formal], np.zeros(64)))
    result = op(outer, "call", [layer(outer, NOISE - 9)], np.zeros(64), Category.CONTROL)
    result.producer.bodies = (Body(BodyKind.CALL, inner.graph, (Binding(0),), "relu"),)
    outer.output("y", result)
    marks, message = verdict(outer.graph)
    assert marks == {"max": Mark.DEAD}
    assert "'relu/max'" in message


def test_a_gradient_that_is_not_finite_is_blamed_on_the_op_that_it_came_through():
    builder = GraphBuilder()
    hidden = layer(builder, NOISE)
    root = op(builder, "sqrt", [hidden], NOISE)
    total = op(builder, "add", [hidden, root], NOISE)
    builder.output("y", total)
    for value, gradient in ((total, NOISE), (root, NOISE), (hidden, NOISE * np.nan)):
        record_gradient(value, gradient)
    assert verdict(builder.graph)[0] == {"sqrt": Mark.NOT_FINITE}


def test_a_function_is_not_blamed_for_what_its_second_call_is_given():
    outer, inner = GraphBuilder(), GraphBuilder()
    inner.output("y", op(inner, "tanh", [inner.input("a")], np.append(NOISE, np.nan)))
    first = op(outer, "call", [layer(outer, NOISE)], NOISE, Category.CONTROL)
    spoilt = op(outer, "log", [first], NOISE * np.nan)
    second = op(outer, "call", [spoilt], NOISE * np.nan, Category.CONTROL)
    for result in (first, second):
        GraphBuilder.call(result.producer, inner.graph)
    outer.output("y", second)
    assert verdict(outer.graph)[0] == {"log": Mark.NOT_FINITE}
