"""Structure in graphs that are built by hand, without names."""

import re
from random import Random

import pytest

import exporter
from exporter.errors import UsageError
from exporter.ir import Category, GraphBuilder, Mark, Tensor, Work
from exporter.passes.boxes.tree import has_cycle
from exporter.passes.folding.outline import outline
from exporter.passes.structure.finding import find_structure
from tests.support.contract import children, logged

TIMES = "\N{MULTIPLICATION SIGN}"
_CATEGORIES = {
    Category.MATMUL: "MatMul",
    Category.CONVOLUTION: "Conv",
    Category.NORMALIZATION: "Norm",
    Category.ACTIVATION: "Relu Sigmoid Softmax",
    Category.POOLING: "Pool",
    Category.REDUCTION: "ReduceMean",
    Category.MOVEMENT: "Concat Reshape",
    Category.SHAPE: "Shape",
}


class Net:
    def __init__(self, shape=(1, 4, 8)):
        self.builder = GraphBuilder()
        self.x = self.builder.input("x", "float32", shape)
        self.scope = ()

    def __call__(self, op, *inputs, shape=None, dtype="float32"):
        found = (each for each, ops in _CATEGORIES.items() if op in ops.split())
        category = next(found, Category.ELEMENTWISE)
        node = self.builder.node(op, "", self.scope, inputs, category=category)
        node.work = Work("out0") if op in ("MatMul", "Conv") else None
        return node.add_output(dtype, shape or inputs[0].shape)

    def weight(self, *shape, dtype="float32"):
        return self.builder.parameter("", dtype, shape, self.scope)

    def number(self, number):
        return self.builder.constant("", Tensor("float32", (), (number,)))

    def linear(self, x):
        return self("Add", self("MatMul", x, self.weight(8, 8)), self.weight(8))

    def conv(self, x, size=None):
        shape = size and (1, 8, size, size)
        return self("Norm", self("Conv", x, self.weight(8, 8, 3, 3), shape=shape), self.weight(8))

    def layer_norm(self, x):
        centred = self("Sub", x, self("ReduceMean", x, shape=(1, 4, 1)))
        variance = self("ReduceMean", self("Pow", centred, self.number(2.0)), shape=(1, 4, 1))
        scaled = self("Div", centred, self("Sqrt", variance))
        return self("Add", self("Mul", scaled, self.weight(8)), self.weight(8))

    def attention(self, x, mask):
        q, k, v = (self.linear(x) for _ in range(3))
        scores = self("Softmax", self("Add", self("MatMul", q, k), mask))
        return self.linear(self("MatMul", scores, v))

    def mlp(self, x):
        x = self.linear(x)
        erf = self("Erf", self("Div", x, self.number(1.41)))
        return self.linear(self("Mul", x, self("Add", erf, self.number(1.0))))

    def finish(self, y):
        self.builder.output("y", y)
        return self.builder.graph


def transformer(layers=4, norm_first=True):
    net = Net()
    mask = net.builder.input("mask", "int64", (1, 4))
    for op in ("Cast", "Sub", "Mul"):
        mask = net(op, mask)
    x = net.linear(net.x)
    for _ in range(layers):
        for part in (lambda x: net.attention(x, mask), net.mlp):
            if norm_first:
                x = net("Add", x, part(net.layer_norm(x)))
            else:
                x = net.layer_norm(net("Add", x, part(x)))
    return net.finish(net.linear(net.layer_norm(x) if norm_first else x))


def resnet():
    net = Net((1, 3, 32, 32))
    x = net("Pool", net("Relu", net.conv(net.x, 32)))
    for size in (16, 8):
        for index in range(3):
            y = net.conv(net("Relu", net.conv(x, size)))
            x = net("Relu", net("Add", y, x if index else net.conv(x, size)))
    return net.finish(net.linear(net("Pool", x, shape=(1, 8))))


def boxes(graph):
    return {"/".join(path): box for path, box in find_structure(graph).walk()}


def count(box, op):
    return sum(node.op == op for node in box.leaves())


def rows(graph, **options):
    lines = str(exporter.summary(graph, **options)).partition("\n\n")[0].splitlines()[2:]
    return {cells[0]: cells[1:] for cells in (re.split(r"\s\s+", x.strip()) for x in lines)}


@pytest.mark.parametrize("norm_first", [True, False])
def test_a_transformers_blocks_begin_where_its_author_began_them(norm_first):
    graph = transformer(norm_first=norm_first)
    found = boxes(graph)
    for block in (f".block_{n}" for n in range(1, 5)):
        assert count(found[f"{block}/.attention"], "MatMul") == 6
        assert count(found[f"{block}/.mlp"], "MatMul") == 2
        assert len(found[f"{block}/.mlp/.layer_norm"].leaves()) == 8 + 3  # Its ops and operands.
        assert count(found[f"{block}/.mlp/.linear_1/.gelu"], "Erf") == 1
    assert count(found[".prepare_mask"], "Cast") == 1
    assert f".block_1-4 {TIMES}4" in rows(graph)
    assert f"{TIMES}4" in exporter.draw(graph).source


def test_a_single_layer_is_a_block_too():
    assert count(boxes(transformer(layers=1))[".block_1"], "MatMul") == 8


def test_residual_blocks_are_in_stages_between_a_stem_and_a_head():
    graph = resnet()
    top = children(exporter.to_graph_def(graph))[""]
    assert top == {"x", ".stem", ".stage_1", ".stage_2", ".head", "y"}
    blocks = {path: box for path, box in boxes(graph).items() if box.role == "residual"}
    assert list(blocks) == [f".stage_{1 + n // 3}/.block_{n + 1}" for n in range(6)]
    assert [count(box, "Conv") for box in blocks.values()] == [3, 2, 2] * 2
    assert rows(graph)[".stem"][1] == str(8 * 8 * 3 * 3 + 8)


def products(graph, role):
    """Return the kernels of the convolutions in each box of a role."""
    found = (box.leaves() for box in boxes(graph).values() if box.role == role)
    return [[n.inputs[1].shape[1:] for n in nodes if n.op == "Conv"] for nodes in found]


def test_residual_blocks_are_found_in_images_of_unknown_size():
    net = Net((1, 8, None, None))
    x = net.conv(net.x)
    for _ in range(3):
        y = net("Conv", x, net.weight(2, 8, 1, 1), shape=(1, 2, None, None))
        x = net("Add", x, net("Conv", y, net.weight(8, 2, 3, 3), shape=x.shape))
    assert products(net.finish(x), "residual") == [[(8, 1, 1), (2, 3, 3)]] * 3


def test_a_separable_block_begins_with_its_depthwise_half_after_a_stem_for_one_channel():
    net = Net((1, 1, 8, 8))
    x, pair = net.x, [(1, 3, 3), (8, 1, 1)]
    for kernel in [(1, 3, 3), *pair * 4]:
        x = net("Relu", net("Conv", x, net.weight(8, *kernel)))
    assert products(net.finish(x), "layers") == [pair] * 4


def test_a_layer_that_is_joined_with_what_is_made_of_it_is_in_that_block():
    net = Net((1, 8, 8, 8))
    x = net.conv(net.conv(net.x))
    x = net.conv(net("Concat", x, net.conv(x)))
    assert [len(each) for each in products(net.finish(x), "branches")] == [2]


def test_a_sum_of_three_paths_is_one_block_however_it_is_bracketed():
    net = Net((1, 8, 8, 8))
    x = net.conv(net.x)
    for _ in range(3):
        x = net("Add", net("Add", net.conv(x), x), net.conv(net.conv(x)))
    found = boxes(net.finish(x))
    assert [count(found[f".block_{n}"], "Conv") for n in (1, 2, 3)] == [3] * 3


def test_a_shortcuts_projection_does_not_hide_that_blocks_repeat():
    net = Net((1, 8, 8, 8))
    x = net.conv(net.x)
    for index in range(2):
        x = net("Add", net.conv(net.conv(net.conv(x))), x if index else net.conv(x))
        x = net("Add", x, net.mlp(x))
    found = boxes(net.finish(x))
    assert [count(found[f".block_{n}"], "MatMul") for n in (1, 2)] == [2, 2]


def test_two_pointwise_convolutions_are_an_mlp_and_end_their_block():
    net = Net((1, 8, 8, 8))
    x = net.conv(net.x)
    for _ in range(3):
        x = net("Add", x, net.conv(net.conv(x)))
        y = net("Relu", net("Conv", x, net.weight(8, 8, 1, 1)))
        x = net("Add", x, net("Conv", y, net.weight(8, 8, 1, 1)))
    graph = net.finish(x)
    assert products(graph, "MLP") == [[(8, 1, 1)] * 2] * 3
    assert products(graph, "layers") == [[(8, 3, 3)] * 2 + [(8, 1, 1)] * 2] * 3


def test_a_tensorflow_graph_gets_our_scopes_only_if_its_top_level_is_crowded():
    def top(layers):
        net = Net()
        x = net.x
        for index in range(layers):
            net.scope = (f"dense_{index}",)
            x = net.linear(x)
        graph = net.finish(x)
        graph.native = True
        return children(exporter.to_graph_def(graph))[""]

    assert top(18) == {"x", "y", *(f"dense_{n}" for n in range(18))}
    assert len(top(19)) <= 20


def test_a_drawing_opens_the_class_that_holds_most_although_its_modules_differ():
    net = Net((1, 8, 8, 8))
    x = net.x
    ends = ["MatMul", "Conv", "Norm", "Pool"]
    for index, name in enumerate([*["Conv"] * 14, *["Cell"] * 3, "Detect"]):
        start, net.scope = len(net.builder.graph.nodes), (str(index),)
        for _ in range({"Conv": 1, "Cell": 12, "Detect": 20}[name]):
            x = net("Conv", x, net.weight(8, 8, 1 + index % 2 * 2, 3))
        x = net(ends[index % 4], x, net.weight(1))
        for node in net.builder.graph.nodes[start:]:
            node.scope_classes = (name,)
    parts = outline(net.finish(x)).parts
    opened = [part.module for top in parts for part in (top, *top.children) if part.children]
    assert "Cell" in opened


def test_a_number_that_is_only_broadcast_is_not_drawn():
    net = Net()
    zeros = net("Reshape", net.number(0.0), shape=(64, 4, 8))
    graph = net.finish(net("Max", net.linear(net("Max", net.linear(net.x), zeros)), zeros))
    assert "Reshape" not in exporter.draw(graph).source


def test_weights_that_nothing_reads_take_one_box():
    graph = resnet()
    builder = GraphBuilder()
    graph.nodes += (builder.parameter("", "float32", (2,)).producer for _ in range(30))
    assert len(boxes(graph)[".weights"].children) == 30
    assert ".stage_1" in boxes(graph)


def test_an_input_that_is_added_again_and_again_makes_no_deep_nest():
    net = Net()
    x = y = net.linear(net.x)
    for _ in range(600):
        y = net("Add", net.linear(y), x)
    assert max(path.count("/") for path in boxes(net.finish(y))) < 8


def test_a_skip_across_resolutions_makes_no_block():
    net = Net((1, 8, 32, 32))
    x, skips = net.x, []
    for size in (32, 16, 8):
        skips.append(x := net.conv(net("Relu", net.conv(x, size))))
    for size, skip in ((16, skips[1]), (32, skips[0])):
        x = net.conv(net("Concat", net.conv(x, size), skip))
    assert max(count(box, "Conv") for path, box in boxes(net.finish(x)).items() if path) <= 2


def test_a_squeeze_and_excitation_is_named_and_a_bare_gate_is_not():
    net = Net((1, 8, 4, 4))
    x = net.conv(net.x)
    squeezed = net("Relu", net.conv(net("Pool", x, shape=(1, 8, 1, 1))))
    x = net("Mul", x, net("Sigmoid", net.conv(squeezed)))
    x = net("Mul", x, net("Sigmoid", net.conv(net.conv(x))))
    names = [path for path in boxes(net.finish(x)) if "squeeze" in path and "/" not in path]
    assert names == [".squeeze_excite"]


def looping(steps):
    net = Net()
    x = cache = net.x
    for step in range(steps):
        for name in ("model", "head"):
            net.scope = (f"{name}_call{step + 1}" if step else name,)
            x = net.linear(x)
        net.scope = ()
        cache = net("Concat", cache, net("Neg", x), shape=(1, 8 + 4 * step, 8))
        x = net("Pool", cache, shape=(1, 4, 8))
    return net.finish(x)


def test_the_steps_of_a_loop_fold_although_a_cache_grows():
    graph = looping(6)
    assert children(exporter.to_graph_def(graph))[""] == {"x", ".loop", "y"}
    assert f".loop/.step_1-6 {TIMES}6" in rows(graph)
    picture = exporter.draw(graph).render("mmd").decode()
    assert (f"{TIMES}6" in picture, "head" in picture, "call" in picture) == (True, True, False)


def quantised():
    net = Net()
    x = net.x
    for index in range(4):
        scale = net.number(0.1 * (index + 1))
        x = net("DequantizeLinear", net("QuantizeLinear", x, scale, dtype="int8"), scale)
        x = net(
            "Relu", net("MatMul", x, net("DequantizeLinear", net.weight(8, 8, dtype="int8"), scale))
        )
    x = net("MatMul", net("Neg", x), net("Cast", net.weight(8, 8, dtype="float16")))
    return net.finish(net("MatMul", x, net.weight(8, 8)))


def test_precision_shows_in_every_view_and_quantisers_spoil_no_repeat():
    graph = quantised()
    found = [row["precisions"] for row in exporter.summary(graph).to_dict()["scopes"]]
    assert found == [["int8"]] * 4 + [["float16 weights"], ["float32"]]
    assert "int8" in rows(graph)[f".linear_1-3 {TIMES}3"]
    picture = exporter.draw(graph, cost="precision").render("mmd").decode()
    assert "int8" in picture
    assert "quantize" not in picture.lower()
    nodes = exporter.to_graph_def(graph).node
    clusters = [node.attr["_XlaCluster"].s for node in nodes if node.op == "MatMul"]
    assert clusters == [b"int8"] * 4 + [b"float16 weights", b"float32"]
    labels = [node.name.split("/")[-2] for node in nodes if node.op == "MatMul"]
    words = [label.partition("-")[2] for label in labels]
    assert words == ["int8"] * 4 + ["float16_weights", "float32"]
    assert exporter.subgraph(graph, scope=labels[0]).nodes


def test_a_model_in_float32_says_nothing_of_precision():
    assert "float32 " not in str(exporter.summary(resnet())).partition("\n\n")[0]


def test_ops_beside_a_delegate_are_its_fallback():
    net = Net()
    graph = net.finish(net.linear(net("delegate:Xnnpack", net.x)))
    found = [row["precisions"] for row in exporter.summary(graph, depth=1).to_dict()["scopes"]]
    assert found[:2] == [["delegated"], ["fallback"]]


@pytest.mark.parametrize("name", [".block_3/.mlp", "block_3/mlp", "block_3.mlp"])
def test_a_block_that_is_opened_by_name_leaves_its_run(name):
    picture = exporter.draw(transformer(layers=6), open=name, depth=1).source
    assert set(re.findall(r"block_[\d-]+", picture)) == {"block_1-2", "block_3", "block_4-6"}
    assert "linear_2" in picture


@pytest.mark.parametrize(("name", "message"), [("mlp", "Several.*block_1"), ("blok_3", "block_3")])
def test_an_unclear_name_to_open_gets_suggestions(name, message):
    with pytest.raises(UsageError, match=message):
        exporter.draw(transformer(), open=[name])


def test_a_log_stores_no_scope_of_ours_and_other_views_use_them(tmp_path):
    graph = transformer()
    exporter.export_to_tensorboard(graph, tmp_path)
    assert any(node.name.startswith(".block_2/") for node in logged(tmp_path).Graph().node)
    assert not any(node.scope for node in (*graph.nodes, *exporter.read(tmp_path).nodes))
    part = exporter.subgraph(tmp_path, scope="block_2/mlp")
    assert sum(node.op == "MatMul" for node in part.nodes) == 2
    assert ".block_1-4/" in str(exporter.memory(graph))
    [node for node in graph.nodes if node.op == "Erf"][2].op = "Tanh"
    assert ".block_3/.mlp/" in str(exporter.diff(tmp_path, graph))


@pytest.mark.parametrize("training", [False, True])
def test_a_dropouts_rate_tells_blocks_apart_only_in_training(training):
    net = Net()
    x = net.x
    for index in range(3):
        net.scope = (f"layer{index}",)
        x = net("dropout", net.linear(x))
        x.producer.attrs = {"p": index / 10, "training": training}
    graph = net.finish(x)
    assert (f"layer0-2 {TIMES}3" in rows(graph)) != training
    assert (f"{TIMES}3" in exporter.draw(graph).source) != training


def test_a_marked_block_is_like_no_other():
    graph = transformer()
    [node for node in graph.nodes if node.op == "Erf"][2].mark = Mark.NOT_FINITE
    assert {f".block_1-2 {TIMES}2", ".block_3", ".block_4"} <= set(rows(graph))


@pytest.mark.parametrize("seed", range(60))
def test_random_networks_keep_their_nodes_gain_no_cycle_and_fit_the_first_view(seed):
    random, net = Random(seed), Net((1, 8, 8, 8))
    values, weights = [net.x], [net.weight(8)]

    def near():
        return values[-min(len(values), random.choice([1, 1, 1, 2, 3, 5, 30]))]

    makers = [
        lambda: net.conv(near(), random.choice([None, None, 4, 8])),
        lambda: net.mlp(near()),
        lambda: net.layer_norm(near()),
        lambda: net.attention(near(), near()),
        lambda: net(random.choice(["Add", "Mul", "Concat"]), near(), near()),
        lambda: net(random.choice(["Relu", "Pool", "Reshape", "QuantizeLinear"]), near()),
        lambda: net("Reshape", near(), weights.append(net("Shape", near())) or weights[-1]),
        lambda: net("Mul", near(), net("Neg", random.choice(weights))),
    ]
    values += (random.choice(makers)() for _ in range(random.randint(5, 120)))
    graph = net.finish(values[-1])
    structure = find_structure(graph)
    assert sorted(map(id, structure.root.leaves())) == sorted(map(id, graph.nodes))
    assert not any(map(has_cycle, structure.root.scopes()))
    assert len(structure.root.shown()) <= 20
    assert len({path for path, _ in structure.walk()}) == len(list(structure.walk()))
    figures = exporter.summary(graph).to_dict()
    assert sum(row["parameters"] for row in figures["scopes"]) == figures["parameters"]
    assert exporter.draw(graph).source == exporter.draw(graph).source
