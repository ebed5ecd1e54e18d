import json
import zlib
from dataclasses import fields, replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter import ExportError, diff, limits
from exporter.errors import LimitError
from exporter.ir import Graph, Node, Value
from exporter.ir.serialization import NODE_FIELDS, VALUE_FIELDS, deserialize, serialize
from tests.support.edits import random_graph
from tests.support.samples import chain
from tests.support.stored import spelled, version_1_sample


def document():
    return json.loads(zlib.decompress(serialize(version_1_sample())))


def packed(content):
    return zlib.compress(json.dumps(content).encode())


def test_every_field_is_stored():
    structure = {"scope", "inputs", "outputs", "attrs", "control_inputs", "bodies"}
    assert {field.name for field in fields(Node)} == {*NODE_FIELDS, *structure, "reasons"}
    assert {field.name for field in fields(Value)} == {*VALUE_FIELDS, "producer", "port"}


@pytest.mark.parametrize(
    "graph", [version_1_sample(), Graph(native=True), random_graph(Random(0), 50, tangled=True)]
)
def test_a_graph_comes_back_the_same(graph):
    assert spelled(deserialize(serialize(graph))) == spelled(graph)


def test_a_long_attribute_is_abridged_and_still_compares():
    def graph(last):
        result = chain(1)
        result.nodes[1].attrs = {"short": 1, "long": (*range(100_000), last), "text": "😀" * 9000}
        return result

    data = serialize(graph(0))
    stored = deserialize(data)
    assert len(data) < 1000
    assert stored.nodes[1].attrs["short"] == 1
    assert not diff(stored, graph(0))
    assert diff(stored, graph(1))


def test_a_later_releases_new_field_is_ignored():
    content = document() | {"node.future": [1] * len(document()["node.op"])}
    assert spelled(deserialize(packed(content))) == spelled(version_1_sample())


def test_a_later_version_says_to_upgrade():
    with pytest.raises(ExportError, match=r"version 3 .* Upgrade"):
        deserialize(packed({"version": 3}))


def test_unpacking_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", replace(limits.TEXT_BYTES, most=100))
    with pytest.raises(LimitError):
        deserialize(serialize(chain(1)))


@settings(max_examples=600)
@given(
    st.integers(0, 1 << 32).map(Random),
    st.sampled_from([None, -1, 0, 3, 1 << 70, 1.5, "", "op", [], [[]], [0, 0], {}, {"shape": 1}]),
)
def test_a_wrong_value_anywhere_gives_a_usable_graph_or_an_error(random, wrong):
    content = holder = document()
    key = random.choice(list(content))
    while holder[key] and isinstance(holder[key], list | dict) and random.random() < 0.85:
        holder = holder[key]
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    holder[key] = wrong
    try:
        graph = deserialize(packed(content))
    except (ValueError, ExportError):
        return
    assert spelled(deserialize(serialize(graph))) == spelled(graph)


def test_the_fields_that_came_after_the_first_sample_come_back():
    graph = version_1_sample()
    node = next(each for each in graph.nodes if each.op == "Every")
    node.saved_bytes, node.is_backward, node.outputs[1].shares = 8, True, 1
    node.scope_classes, graph.dims = ("", "Block"), {"seq": 5}
    assert spelled(deserialize(serialize(graph))) == spelled(graph)
