from graphlib import TopologicalSorter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.ir import Category, GraphBuilder, Mark, NodeKind, Tensor, validate
from exporter.passes.folding.depth import fold_to_depth
from exporter.passes.folding.outline import outline
from exporter.passes.folding.skeleton import Use
from tests.support.samples import chain, flat_convnet, op, while_loop


def walk(parts):
    for part in parts:
        yield part
        yield from walk(part.children)


def boxes(folded):
    return [part for part in walk(folded.parts) if not part.children]


def repeats(graph, depth=None):
    return [part.repeats for part in walk(outline(graph, depth).parts) if part.repeats > 1]


def links(folded):
    return {(link.source.name, link.target.name) for link in folded.links}


def block(builder, x, scope, *, slope=0.1, shape=(2, 3), skip=True, extra=None):
    weight = builder.parameter("weight", "float32", (3, 3), (*scope, "fc"))
    y = op(builder, "MatMul", x, weight, scope=(*scope, "fc"), category=Category.MATMUL)
    y = op(builder, "Leaky", y, extra, scope=scope, shape=shape, attrs={"slope": slope})
    return op(builder, "Add", y, x if skip else y, scope=scope)


def stack(count, odd=None, **difference):
    builder = GraphBuilder()
    x = builder.input("x", "float32", (2, 3))
    for index in range(count):
        x = block(builder, x, ("layers", str(index)), **(difference if index == odd else {}))
    builder.output("y", x)
    return builder.graph


def test_identical_blocks_collapse_to_one():
    assert repeats(stack(12)) == [12]
    assert [part.name for part in boxes(outline(stack(12)))] == ["x", "fc", "Leaky", "Add", "y"]


def test_layers_without_scopes_collapse_too():
    assert repeats(flat_convnet(30)) == [30]
    assert repeats(chain(5000)) == [5000]


@pytest.mark.parametrize("difference", [{"slope": 0.2}, {"shape": (2, 4)}, {"skip": False}])
def test_a_block_that_differs_breaks_the_run(difference):
    assert repeats(stack(8, odd=3, **difference)) == [3, 4]


def test_a_dtype_or_a_literal_that_differs_breaks_the_run():
    graph = stack(8)
    next(n for n in graph.nodes if n.path == "layers/3/fc/weight").outputs[0].dtype = "float16"
    assert repeats(graph) == [3, 4]
    builder = GraphBuilder()
    x = builder.input("x", "float32", (2, 3))
    for factor in (2.0, 2.0, 2.0, 3.0):
        x = op(builder, "Mul", x, builder.constant("", Tensor("float32", (), (factor,))))
    assert repeats(builder.graph) == [3]


def test_parallel_blocks_are_not_a_run():
    builder = GraphBuilder()
    x = builder.input("x", "float32", (2, 3))
    builder.output("y", op(builder, "Sum", *(block(builder, x, (str(i),)) for i in range(4))))
    assert repeats(builder.graph) == []


def test_a_run_ends_at_a_block_that_something_else_reads():
    builder = GraphBuilder()
    values = [builder.input("x", "float32", (2, 3))]
    for index in range(5):
        values.append(block(builder, values[-1], (str(index),)))
    builder.output("y", op(builder, "Concat", values[2], values[5]))
    assert repeats(builder.graph) == [2, 3]


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["mask"] * 4, [4]), ([f"past.{i}" for i in range(4)], [4]), (list("abcd"), [])],
)
def test_blocks_may_share_an_input_or_read_one_list(names, expected):
    builder = GraphBuilder()
    extras = {name: builder.input(name, "float32", (2, 3)) for name in dict.fromkeys(names)}
    x = builder.input("x", "float32", (2, 3))
    for index, name in enumerate(names):
        x = block(builder, x, (str(index),), extra=extras[name])
    assert repeats(builder.graph) == expected


def test_blocks_that_hand_on_two_values_show_which_goes_where():
    builder = GraphBuilder()
    a, b = (builder.input(name, "float32", (2, 3)) for name in "ab")
    for index in range(3):
        b, a = op(builder, "F", a, scope=(str(index),)), op(builder, "G", b, scope=(str(index),))
    folded = outline(builder.graph, 2)
    handed = {(k.source.name, k.target.name) for k in folded.links if k.use is Use.NEXT}
    assert handed == {("F", "G"), ("G", "F")}


def test_marked_blocks_stay_open_and_the_rest_fold():
    graph = stack(8)
    next(node for node in graph.nodes if node.path == "layers/3/Leaky").mark = Mark.CHANGED
    (layers,) = (part for part in outline(graph).parts if part.children)
    assert [(p.repeats, bool(p.children)) for p in layers.children] == [
        (3, False),
        (1, True),
        (4, False),
    ]


def test_a_marked_weight_is_not_folded_into_its_layer():
    graph = stack(1)
    weight = next(node for node in graph.nodes if node.kind is NodeKind.PARAMETER)
    weight.mark = Mark.NO_GRADIENT
    assert [weight] in [part.nodes for part in boxes(outline(graph))]


def test_lists_that_take_turns_are_taken_apart():
    builder = GraphBuilder()
    x = builder.input("x", "float32", (2, 3))
    for index in range(2):
        for name in ("up", "merge"):
            x = op(builder, f"{name}{index}", x, scope=(name, str(index)))
    builder.output("y", x)
    order = ["x", "up.0", "merge.0", "up.1", "merge.1", "y"]
    assert links(outline(builder.graph, 1)) == set(pairwise(order))


def test_a_loop_keeps_its_cycle_and_its_body_whole():
    folded = outline(while_loop())
    assert {("i", "Add"), ("Add", "i")} <= links(folded)
    assert [(k.source.name, k.target.name) for k in folded.links if k.closes_loop] == [("Add", "i")]
    assert sorted(p.name for p in walk(folded.parts) if p.children) == ["body", "cond", "loop"]


def test_shape_arithmetic_rides_but_its_source_keeps_a_link():
    builder = GraphBuilder()
    x, like = (builder.input(name, "float32", (2, 3)) for name in ("x", "like"))
    shape = builder.node("Shape", inputs=[like], category=Category.SHAPE).add_output("int64", (2,))
    size = op(builder, "Gather", shape, shape=(1,), category=Category.MOVEMENT)
    builder.output("y", op(builder, "Reshape", x, size))
    uses = {(k.source.name, k.target.name, k.use) for k in outline(builder.graph).links}
    assert uses == {
        ("x", "Reshape", "data"),
        ("like", "Reshape", "shape"),
        ("Reshape", "y", "data"),
    }


def test_a_long_graph_without_scopes_or_repeats_fits_a_page():
    builder = GraphBuilder()
    x = builder.input("x", "float32", (2, 3))
    for index in range(3000):
        x = op(builder, f"Op{index}", x)
    assert len(boxes(outline(builder.graph))) < 50


@st.composite
def dags(draw):
    """Few ops and scopes, and mostly near operands, so that repeats and tangles are common."""
    builder = GraphBuilder()
    values = [builder.input("x", "float32", (2, 3))]
    kinds = [Category.MATMUL, Category.ELEMENTWISE, Category.MOVEMENT]
    step = st.tuples(
        st.sampled_from(kinds),
        st.lists(st.sampled_from("ab"), max_size=2),
        st.lists(st.sampled_from([1, 1, 1, 2, 3, 7]), min_size=1, max_size=2),
    )
    for pattern in draw(st.lists(st.lists(step, min_size=1, max_size=5), min_size=1, max_size=4)):
        is_scoped = draw(st.booleans())
        for _ in range(draw(st.integers(1, 3))):
            outer = (str(len(values)),) * is_scoped
            for kind, scope, reaches in pattern:
                operands = [values[max(0, len(values) - reach)] for reach in reaches]
                values.append(op(builder, kind, *operands, scope=(*outer, *scope), category=kind))
    builder.output("y", values[-1])
    return builder.graph


@settings(max_examples=300)
@given(dags(), st.sampled_from([None, 0, 1, 2, 9]))
def test_an_outline_has_the_graphs_dependencies_and_no_others(graph, depth):
    before = [(node.scope, node.name, list(node.inputs)) for node in graph.nodes]
    folded = outline(graph, depth)
    assert before == [(node.scope, node.name, node.inputs) for node in graph.nodes]
    places = {node: part for part in boxes(folded) for node in part.nodes}
    assert sum(len(part.nodes) for part in boxes(folded)) == len(places) == len(graph.nodes)

    real = {(places[p], places[n]) for n in graph.nodes for p in n.producers()}
    drawn = {(link.source, link.target) for link in folded.links}
    assert drawn <= real
    runs = [set(walk([part])) for part in walk(folded.parts) if part.repeats > 1]
    for source, target in real - drawn:
        assert source is target or any({source, target} <= run for run in runs)

    order = TopologicalSorter()
    for link in folded.links:
        if link.use is not Use.NEXT:
            order.add(link.target, link.source)
    order.prepare()  # Raises on a cycle.


@given(dags(), st.integers(0, 2))
def test_folding_to_a_depth_gives_a_valid_graph_without_cycles(graph, depth):
    folded = fold_to_depth(graph, depth)
    validate(folded)
    TopologicalSorter({node: node.producers() for node in folded.nodes}).prepare()
    assert (len(folded.inputs), len(folded.outputs)) == (1, 1)
    counts = [int(n.op.split()[0]) if n.op.endswith(" nodes") else 1 for n in folded.nodes]
    assert sum(counts) == len(graph.nodes)
