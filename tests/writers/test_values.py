"""A run's statistics in each output. The model multiplies by known numbers."""

import json
import re

import pytest

import exporter
from exporter.errors import UsageError
from exporter.ir import Category, GraphBuilder, Mark, Statistics


def measured():
    builder = GraphBuilder("model")
    value = builder.input("x", "float32", (4,))
    for index, (scope, size) in enumerate({"small": 1e-5, "plain": 1, "large": 1e5}.items()):
        weight = builder.parameter("w", "float32", (4, 4), (scope,))
        weight.statistics = Statistics(16, -3, 3, 0, 3)
        node = builder.node(f"op{index}", "", (scope,), [value, weight], category=Category.OTHER)
        value = node.add_output("float32", (4,))
        value.statistics = Statistics(4, 0, 2 * size, size / 2, size * 0.75**0.5, zeros=3)
        value.gradient = Statistics(4, 1 / size, 1 / size, 1 / size)
    builder.output("y", value)
    return builder.graph


def fills(drawing):
    """Return the red and the blue of each layer's box."""
    found = {}
    for line in drawing.source.splitlines():
        if name := ("fillcolor" in line and re.search("small|plain|large", line)):
            red, _, blue = bytes.fromhex(re.search(r'fillcolor="#(\w+)"', line)[1])
            found[name[0]] = red - blue
    return found


def test_the_dashboard_has_each_tensors_figures():
    nodes = {node.name: node.attr for node in exporter.to_graph_def(measured()).node}
    expected = b"min 0, max 2, mean 0.5, std 0.866, norm 2, zeros 75%"
    assert nodes["plain/op1"]["statistics"].s == expected
    assert b"norm 2e-05" in nodes["y"]["gradient_statistics"].s
    assert "statistics" not in nodes["x"]


def test_a_summary_has_a_table_by_scope():
    graph = measured()
    graph.nodes[-2].mark = Mark.TOO_LARGE
    result = exporter.summary(graph)
    rows = [re.split(r"\s{2,}", line) for line in str(result).split("\n\n")[-1].splitlines()]
    assert rows[-2] == ["plain", "0", "2", "0.5", "0.866", "75%", "2", "3"]
    assert rows[-1][:2] == ["large", "too large"]
    plain = json.loads(json.dumps(result.to_dict()))["scopes"][1]
    assert (plain["values"]["zeros"], plain["weight_values"]["std"]) == (0.75, 3)


def test_a_drawing_is_blue_where_numbers_are_small_and_orange_where_they_are_large():
    values = fills(drawing := exporter.draw(measured()))
    assert values["small"] < values["plain"] == 0 < values["large"]
    assert "0 to 2, std 0.866, 75% zeros" in drawing.source
    gradients = fills(exporter.draw(measured(), cost="gradients"))
    assert gradients["large"] < 0 < gradients["small"]


def test_what_was_not_measured_cannot_be_drawn():
    graph = measured()
    for node in graph.nodes:
        for value in node.outputs:
            value.gradient = None
    with pytest.raises(UsageError, match="values=True and gradients=True"):
        exporter.draw(graph, cost="gradients")
