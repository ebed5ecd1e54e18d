"""Every result shows in a notebook, and a model's names stay text there."""

from xml.etree import ElementTree

import pytest

import exporter
from tests.support.needs import program, require
from tests.support.onnx_models import parse

NAME = "<b>&x"


def model(op="Relu"):
    built = parse(f"g (float[2] x) => (y) {{ y = {op} (x) }}")
    built.graph.node[0].name = NAME
    return built


def shown(result):
    """Return the text of a result's markup, which must have no element from the model."""
    page = result._repr_html_()
    start = page.find("<svg") if page.startswith("<?xml") else 0
    root = ElementTree.fromstring(page[start:].replace("<br>", "\n"))
    assert root.find(".//b") is None
    return " ".join(root.itertext())


@pytest.mark.parametrize("function", [exporter.summary, exporter.memory, exporter.read])
def test_what_is_said_of_one_model(function):
    program("dot")
    assert NAME in shown(function(model()))


@pytest.mark.parametrize("function", [exporter.diff, exporter.compare])
def test_what_is_said_of_two(function):
    require("onnxruntime")
    result = function(model(), model("Neg"))
    assert NAME in shown(result)
    assert shown(result).split() == str(result).split()


def test_without_graphviz_a_graph_shows_its_listing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    graph = exporter.read(model())
    assert shown(graph) == str(graph)
