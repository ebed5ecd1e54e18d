"""Grouping, untangling and collapsing, on random graphs without cycles."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from random import Random

import pytest

from exporter.ir import Category, GraphBuilder, Node, NodeKind
from exporter.passes.boxes.split import Capacity, split
from exporter.passes.boxes.tree import build_tree
from exporter.passes.collapse import collapse
from exporter.passes.side_work import trace_flow
from exporter.passes.structure.finding import find_structure
from exporter.passes.untangle import untangled_scopes, untangled_tree

seeds = pytest.mark.parametrize("seed", range(60))
CATEGORIES = [Category.MATMUL, Category.SHAPE, Category.MOVEMENT, *[Category.ELEMENTWISE] * 5]


def random_graph(seed, scoped):
    random, builder = Random(seed), GraphBuilder()
    values = [builder.input(f"past.{n}") for n in range(random.randint(1, 6))]
    reach = random.choice([3, 10, 100])
    for index in range(random.randint(20, 150)):
        scope = tuple(random.choices("abc", k=random.randint(0, 3) * scoped))
        if random.random() < 0.2:
            values.append(builder.parameter(f"w{index}", "float32", (2,), scope))
            continue
        inputs = random.choices(values[-reach:], k=random.randint(0, 3))
        node = builder.node("op", f"n{index}", scope, inputs, category=random.choice(CATEGORIES))
        node.step = random.choice([None, "step", "step", "step"])
        values.append(node.add_output("float32", (index,)))
    builder.output("y", values[-1])
    return builder.graph


def paths_in(root):
    """Map each node to the boxes around it, down to its own."""
    paths, pending = {}, [(root,)]
    for path in pending:
        if node := path[-1].node:
            assert node not in paths
            paths[node] = path
        pending += [(*path, child) for child in path[-1].children]
    return paths


def edges_between_siblings(paths):
    reads = defaultdict(set)
    for node, path in paths.items():
        for producer in node.producers():
            pairs = zip(path, paths[producer], strict=False)
            reader, read = next((a, b) for a, b in pairs if a != b)
            reads[reader].add(read)
    return reads


def has_false_cycle(paths):
    try:
        TopologicalSorter(edges_between_siblings(paths)).prepare()
    except CycleError:
        return True
    return False


def scope_paths(scopes):
    return {n: [*(s[: end + 1] for end in range(len(s))), n] for n, s in scopes.items()}


@seeds
@pytest.mark.parametrize("scoped", [False, True])
def test_boxes_keep_every_node_and_edge_add_no_cycle_and_fit(seed, scoped):
    graph = random_graph(seed, scoped)
    for node, scope in untangled_scopes(graph.nodes).items():
        node.scope = scope
    root = find_structure(graph).root
    split(root, Capacity(children=20, span=200, stretch=6))
    paths = paths_in(root)
    assert set(paths) == set(graph.nodes)
    boxes = {box for path in paths.values() for box in path}
    assert {box: set(box.reads) for box in boxes if box.reads} == edges_between_siblings(paths)
    assert not has_false_cycle(paths)
    assert max(len(scope.children) for scope in root.scopes()) <= 20


def test_random_scopes_are_tangled_to_begin_with():
    graphs = [random_graph(seed, scoped=True) for seed in range(30)]
    assert sum(has_false_cycle(paths_in(build_tree(graph))) for graph in graphs) > 20


@seeds
def test_untangled_scopes_have_no_cycle_and_are_then_left_alone(seed):
    graph = random_graph(seed, scoped=True)
    scopes = untangled_scopes(graph.nodes)
    assert not has_false_cycle(scope_paths(scopes))
    for node, scope in scopes.items():
        assert [part[0] for part in scope[:1]] == list(node.scope[:1])
        node.scope = scope
    assert untangled_scopes(graph.nodes) == scopes


def test_lists_of_layers_that_take_turns_are_opened():
    builder = GraphBuilder()
    value = builder.input("x")
    for scope in [("up", "0"), ("merge", "0"), ("up", "1"), ("merge", "1")]:
        value = builder.node("op", "", scope, [value]).add_output()
    names = [box.name for box in untangled_tree(builder.graph).children]
    assert names == ["x", "up.0", "merge.0", "up.1", "merge.1"]


@seeds
def test_collapsing_keeps_the_edges_between_groups_and_their_shapes(seed):
    graph = random_graph(seed, scoped=True)
    boxes = {name: Node("Scope", name) for name in "ab"}
    groups = {n: boxes[n.scope[0]] for n in graph.nodes if n.scope[:1] in [("a",), ("b",)]}
    folded, places, _ = collapse(graph, groups)
    before = {(places[v.producer], v.shape, places[n]) for n in graph.nodes for v in n.inputs}
    after = {(v.producer, v.shape, n) for n in folded.nodes for v in n.inputs}
    assert after == {edge for edge in before if edge[0] is not edge[2]}


def test_the_main_flow_starts_at_a_layer_and_does_not_pass_through_a_shape():
    builder = GraphBuilder()

    def op(name, *inputs, category=Category.ELEMENTWISE):
        return builder.node(name, name, (), inputs, category=category).add_output()

    weight = op("exp", builder.parameter("w", "float32", (2,)))
    scaled = op("scale", op("invert", builder.input("x")), weight)
    op("add", scaled, op("range", op("shape", scaled, category=Category.SHAPE)))
    main = trace_flow(builder.graph).main
    assert {node.name for node in main if node.kind is NodeKind.OP} == {"scale", "add"}
