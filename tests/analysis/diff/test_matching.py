from itertools import permutations
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter import diff
from exporter.ir import GraphBuilder, Mark, validate
from tests.support.edits import (
    copied,
    counts,
    disguised,
    insert_after,
    numbered,
    ops_of,
    random_graph,
)
from tests.support.graphs import only
from tests.support.samples import chain, fan, flat_convnet, op

randoms = st.integers(0, 1 << 32).map(Random)
alphabets = st.sampled_from(["A", "AB", "ABCDE"])


def hidden(graph, random):
    """Take away what names could tell."""
    return numbered(graph) if random.random() < 0.5 else disguised(graph, random)


@given(randoms, alphabets, st.booleans())
def test_a_renamed_and_reordered_copy_is_the_same(random, ops, tangled):
    graph = random_graph(random, random.randint(4, 60), ops, tangled)
    assert not diff(graph, disguised(graph, random))


@given(randoms, alphabets, st.booleans())
def test_an_inserted_layer_is_one_addition_and_the_reverse_one_removal(random, ops, weight):
    before = random_graph(random, random.randint(4, 40), ops)
    after = copied(before)
    insert_after(after, random.choice(ops_of(after)).inputs[0], "New", weight)
    after = hidden(after, random)
    forward, backward = diff(before, after), diff(after, before)
    assert (counts(forward), counts(backward)) == ((1, 0, 0), (0, 1, 0))
    for edit in (*forward.added, *backward.removed):
        assert (edit.op, len(edit.weights)) == ("New", weight)
    for result, mark in ((forward, Mark.ADDED), (backward, Mark.REMOVED)):
        validate(result.graph)
        assert [node.mark for node in result.graph.nodes if node.mark] == [mark] * (1 + weight)


def _set(node):
    node.attrs["axis"] = 1


def _replace(node):
    node.op = "New"


def _reshape(node):
    node.outputs[0].shape = (3, 2)


def _cast(node):
    node.outputs[0].dtype = "float16"


@pytest.mark.parametrize(
    ("edit", "aspect"), [(_set, "setting"), (_replace, "op"), (_reshape, "shape"), (_cast, "dtype")]
)
@settings(max_examples=40)
@given(randoms, alphabets)
def test_an_edited_node_is_one_change(edit, aspect, random, ops):
    before = random_graph(random, random.randint(4, 40), ops)
    after = copied(before)
    position = random.randrange(len(ops_of(after)))
    edit(ops_of(after)[position])
    result = diff(before, hidden(after, random))
    assert counts(result) == (0, 0, 1)
    assert result.changed[0].path_before == ops_of(before)[position].path
    assert only(result.changed[0].details).aspect == aspect


def tiny(random):
    """Five like nodes with two ports each, wired anyhow."""
    builder = GraphBuilder()
    nodes = [builder.node("A") for _ in range(5)]
    values = [node.add_output() for node in nodes for _ in range(2)]
    for node in nodes:
        node.inputs = random.choices(values, k=random.choice((0, 1, 1, 2)))
        node.control_inputs = tuple(random.sample(nodes, random.choice((0, 0, 1))))
    return builder.graph


def wirings(graph):
    """Spell the edges under every numbering of the nodes."""
    for order in permutations(graph.nodes):
        yield tuple(
            (
                tuple((order.index(value.producer), value.port) for value in node.inputs),
                frozenset(map(order.index, node.control_inputs)),
            )
            for node in order
        )


@settings(max_examples=300)
@given(randoms)
def test_same_means_what_trying_every_matching_says(random):
    before = tiny(random)
    after = disguised(before, random)
    node, other = random.choices(after.nodes, k=2)
    if node.inputs and random.random() < 0.7:
        node.inputs[-1] = random.choice(other.outputs)
    else:
        node.control_inputs = (other,)
    result = diff(before, after)
    assert bool(result) == (next(wirings(before)) not in set(wirings(after)))
    validate(result.graph)


def rings(*hubs):
    """Each hub waits for rings of the given sizes. All ring nodes look alike from near by."""
    builder = GraphBuilder()
    for sizes in hubs:
        hub = builder.node("Hub")
        for size in sizes:
            ring = [op(builder, "A") for _ in range(size)]
            for index, value in enumerate(ring):
                value.producer.inputs = [ring[index - 1]]
                hub.control_inputs += (value.producer,)
    return builder.graph


@pytest.mark.parametrize("seed", range(5))
def test_graphs_that_only_a_search_tells_apart(seed):
    graph = rings([6], [3, 3], [2, 4], [6])
    assert not diff(graph, disguised(graph, Random(seed)))
    assert diff(graph, disguised(rings([6], [3, 3], [2, 4], [3, 3]), Random(seed)))


@pytest.mark.parametrize("sample", [chain, fan, flat_convnet])
def test_long_and_symmetric_graphs(sample):
    graph = sample(1500)
    assert not diff(graph, disguised(graph, Random(0)))
    assert len(diff(graph, disguised(sample(1501), Random(0))).added) == 1 + (
        sample is flat_convnet
    )


@pytest.mark.parametrize("sample", [chain, flat_convnet])
def test_many_insertions_among_repeated_layers(sample):
    before = numbered(sample(200))
    after = copied(before)
    places = ops_of(after)[5::20]
    for node in places:
        insert_after(after, node.outputs[0], "New", weight=True)
    assert counts(diff(before, numbered(after))) == (len(places), 0, 0)


def test_many_changes_among_repeated_layers():
    before = flat_convnet(200)
    after = copied(before)
    for node in ops_of(after)[5::40]:
        node.op = "Gelu"
    for node in ops_of(after)[20::40]:
        node.attrs["stride"] = 2
    assert counts(diff(before, disguised(after, Random(0)))) == (0, 0, 20)


def test_names_say_which_of_several_like_layers_is_new():
    before = flat_convnet(6)
    after = copied(before)
    insert_after(after, ops_of(after)[3].inputs[0], "Relu").attrs.clear()
    assert only(diff(before, after).added).path == "inserted"
