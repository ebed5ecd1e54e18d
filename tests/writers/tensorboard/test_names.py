from graphlib import TopologicalSorter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.ir import Category, GraphBuilder, NodeKind, Tensor
from tests.support import samples
from tests.support.contract import by_name, children, drawable, flow_in, parse_input
from tests.support.samples import op

texts = st.one_of(
    st.text(max_size=6),
    st.sampled_from(["", "a", "a_1", "a_2", "a_", "a/b", "^a", "a:1", "Const", "length", "\ud800"]),
)


def random_graph(random, size, words, cyclic, scoped=True):
    """Build any shape of graph. Each node's `id` is its position."""
    builder, values = GraphBuilder(), []
    reach, degree = random.choice([2, 10, size]), random.choice([2, 4, 30])
    for index in range(size):
        kind = random.choices(list(NodeKind), [20, 1, 1, 3, 1, 2])[0] if values else NodeKind.INPUT
        count = {NodeKind.OP: random.randint(0, degree), NodeKind.OUTPUT: 1}.get(kind, 0)
        node = builder.node(
            random.choice(words) or "op",
            random.choice(words),
            tuple(random.choices(words, k=random.choice([0, 0, 0, 1, 3]) * scoped)),
            random.choices(values[-reach:], k=count),
            kind=kind,
            category=random.choice([Category.OTHER] * 8 + list(Category)),
            attrs={"id": index},
        )
        node.step = random.choice([None, "step", "step", "step"])
        if kind is not NodeKind.OUTPUT:
            values += [node.add_output() for _ in range(random.randint(1, 2))]
    for node in builder.graph.nodes:
        if cyclic and node.kind is NodeKind.OP and random.random() < 0.1:
            node.inputs.append(random.choice(values + node.outputs))
            node.control_inputs = (random.choice(builder.graph.nodes),)
    return builder.graph


def edges_by_id(graph_def):
    nodes = by_name(graph_def)

    def edge(reference):
        name, port = parse_input(reference)
        if "id" not in nodes[name].attr:  # The relay of a self-loop.
            return edge(nodes[name].input[0])
        return nodes[name].attr["id"].i, port

    own = [node for node in graph_def.node if "id" in node.attr]
    return {node.attr["id"].i: [edge(each) for each in node.input] for node in own}


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 300), st.lists(texts, min_size=1), st.booleans())
def test_any_names_and_any_shape_draw_with_the_same_edges(seed, size, words, native):
    graph = random_graph(Random(seed), size, words, cyclic=True)
    graph.native = native
    assert edges_by_id(drawable(graph)) == {
        node.attrs["id"]: [(value.producer.attrs["id"], value.port) for value in node.inputs]
        + [(control.attrs["id"], None) for control in node.control_inputs]
        for node in graph.nodes
    }


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.integers(1, 300))
def test_grouping_never_draws_a_cycle_that_is_not_there(seed, size):
    graph = random_graph(Random(seed), size, ["", "a", "b"], cyclic=False, scoped=False)
    graph_def = drawable(graph)
    for scope, shown in children(graph_def).items():
        assert set(TopologicalSorter(flow_in(graph_def, scope)).static_order()) == shown


def test_a_long_chain_becomes_numbered_parts_in_the_order_of_the_flow():
    graph_def = drawable(samples.chain(400))
    _, *parts, _ = TopologicalSorter(flow_in(graph_def)).static_order()
    assert parts == [f".part_{n}" for n in range(1, len(parts) + 1)]
    assert len(parts) + 2 <= 20


def test_stretches_are_cut_between_residual_blocks():
    builder = GraphBuilder()
    value = builder.input("x")
    for _ in range(60):
        value = op(builder, "Add", value, op(builder, "Exp", op(builder, "Log", value)))
    graph_def = drawable(builder.graph)
    for node in graph_def.node:
        if node.op == "Add":
            assert node.input[1].rpartition("/")[0] == node.name.rpartition("/")[0] != ""


def test_a_dense_block_is_split_although_it_is_narrow():
    # Among n ops that each read all before them, edges cross about n**3 / 6 rows: 2,000 at n = 23.
    assert max(map(len, children(drawable(samples.dense(60, 60))).values())) < 23


def test_a_scope_that_the_dashboard_can_draw_keeps_its_paths():
    builder = GraphBuilder()
    value = builder.input("x")
    for index in range(80):
        value = op(builder, "linear", value, scope=("layers", str(index)))
    assert children(drawable(builder.graph))["layers"] == set(map(str, range(80)))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("a:0", "a_0"),
        ("Größe", "Grosse"),
        ("编码", "BianMa"),
        ("length", "length_"),
        ("//", "Relu"),
    ],
)
def test_a_cleaned_name_stays_readable_and_keeps_its_original(name, shown):
    builder = GraphBuilder()
    op(builder, "Relu", name=name)
    assert by_name(drawable(builder.graph))[shown].attr["original_name"].s.decode() == name


@pytest.mark.parametrize("item", [(), ("attention",)], ids=["list", "list of lists"])
def test_lists_that_take_turns_do_not_look_like_a_loop(item):
    builder = GraphBuilder()
    value = builder.input("x")
    for index in "01":
        weight = builder.parameter("weight", "float32", (3, 3), ("convs", index, *item))
        value = op(builder, "conv", value, weight, scope=("convs", index, *item))
        value = op(builder, "relu", value)
        if item:
            value = op(builder, "linear", value, scope=("convs", index, "mlp"))
        value = op(builder, "norm", value, scope=("norms", index))
    graph_def = drawable(builder.graph)
    order = [name.split("_")[0] for name in TopologicalSorter(flow_in(graph_def)).static_order()]
    layer = ["convs.N.attention", "relu", "convs.N.mlp"] if item else ["convs.N", "relu"]
    assert order == ["x", *(name.replace("N", n) for n in "01" for name in (*layer, "norms.N"))]
    assert f"{order[1]}/weight" in by_name(graph_def)


def test_an_op_gives_way_to_a_module_of_its_name():
    builder = GraphBuilder()
    op(builder, "relu", op(builder, "relu", scope=("relu",)))
    assert list(by_name(drawable(builder.graph))) == ["relu/relu", "relu_1"]


def test_tensorflow_names_pass_through():
    builder = GraphBuilder()
    builder.graph.native = True
    value = op(builder, "Identity", op(builder, "VariableV2", name="w"), name="read", scope=("w",))
    for index in range(10):
        value = op(builder, "Exp", op(builder, "Log", value, name=f"l_{index}"), name=f"e_{index}")
    assert list(by_name(drawable(builder.graph))) == [node.path for node in builder.graph.nodes]


def test_weights_of_a_flat_graph_sit_with_their_op():
    graph_def = drawable(samples.flat_convnet(5))
    assert children(graph_def)["conv_2"] == {"kernel_2"}
    assert flow_in(graph_def)["conv_2"] == {"relu_1_"}


def test_masks_and_shape_arithmetic_leave_the_main_flow():
    builder = GraphBuilder()
    value, mask = builder.input("x"), builder.input("mask")
    for type in ("Unsqueeze", "Cast", "Sub", "Mul"):
        mask = op(builder, type, mask)
    value = op(builder, "MatMul", value, scope=("project",), category=Category.MATMUL)
    size = op(builder, "Shape", value, category=Category.SHAPE)
    for type in ("Gather", "Div", "Concat"):
        size = op(builder, type, size, builder.constant("", Tensor("int64", (), (0,))))
    builder.output("y", op(builder, "Add", op(builder, "Reshape", value, size), mask))
    assert flow_in(drawable(builder.graph)) == {
        "x": set(),
        "mask": set(),
        ".prepare_mask": {"mask"},
        "project": {"x"},
        ".reshape": {"project"},
        "Add": {".reshape", ".prepare_mask"},
        "y": {"Add"},
    }


def test_a_cache_of_many_inputs_is_one_box():
    builder = GraphBuilder()
    past = [builder.input(f"past.{layer}.{part}") for layer in range(8) for part in "kv"]
    op(builder, "Attend", builder.input("ids"), *past)
    assert flow_in(drawable(builder.graph))["Attend"] == {"ids", "past"}


def test_a_helper_function_of_a_busy_scope_is_one_box():
    graph = samples.chain(12)
    for node in graph.nodes[3:12]:
        node.step = "rotate"
    assert children(drawable(graph))[""] == {"x", "Relu_1", "Relu_2", "rotate", "Relu_3", "y"}
