import pytest

from examples.resnet import resnet
from exporter import draw
from exporter.ir import Category, GraphBuilder, Mark
from tests.support.needs import require, shared, shared_module
from tests.support.pictures import labelled, look_at, parsed
from tests.support.samples import flat_convnet, op, while_loop

STYLES = ["compact", "ports", "variables"]
TIMES = "\N{MULTIPLICATION SIGN}"


def convolution():
    builder = GraphBuilder()
    image = builder.input("image", "float32", (1, 3, 224, 224))
    image.layout = "NCHW"
    weight = builder.parameter("weight", "float32", (8, 3, 7, 7), ("stem",))
    node = builder.node("Conv", "", ("stem",), [image, weight], category=Category.CONVOLUTION)
    node.input_names = ("X", "W")
    builder.output("out", node.add_output("float32", (1, 8, 112, 112), name="tmp", port_name="Y"))
    return builder


def test_compact_draws_a_layer_as_one_box_with_its_weights():
    seen = look_at(draw(convolution().graph))
    assert ("stem", "Conv", "weight 8x3x7x7") in seen.nodes
    assert seen.edges == [("image", "stem", "1x3x224x224"), ("stem", "out", "1x8x112x112")]


def test_compact_counts_repeats():
    assert any(f"{TIMES}12" in lines for lines in look_at(draw(flat_convnet(12))).clusters)


def test_compact_explains_the_dimensions_that_it_abbreviates():
    builder = GraphBuilder()
    builder.output("y", builder.input("x", "int64", ("batch_size", "beam_width", "B", "2*n")))
    seen = look_at(draw(builder.graph))
    assert seen.edges == [("x", "y", "[BS, BW, B, 2*n]")]
    assert seen.clusters == [("BS = batch_size, BW = beam_width",)]


@pytest.mark.parametrize("style", STYLES)
def test_depth_folds_every_style(style):
    counts = [len(look_at(draw(resnet(), style=style, depth=d)).nodes) for d in (0, 1, 9)]
    assert 3 == counts[0] < counts[1] < counts[2]


def test_ports_lists_every_port_and_joins_them():
    drawing = draw(convolution().graph, style="ports")
    seen = look_at(drawing)
    assert (
        *("X", "float32 1x3x224x224", "W", "float32 8x3x7x7"),
        *("stem/Conv", "Conv", "Y", "float32 1x8x112x112"),
    ) in seen.nodes
    assert ("inputs", "X", "1x3x224x224 : NCHW : float32") in seen.edges
    assert [edge["headport"] for edge in parsed(drawing)["edges"]] == ["i0:n", "i1:n", "t0i0:n"]
    fills = {
        labelled(drawing, name)["fillcolor"] for name in ("inputs", "stem/weight", "stem/Conv")
    }
    assert len(fills) == 3


def test_ports_draws_control_edges_dashed_into_ctrl():
    builder = GraphBuilder()
    first = builder.node("Init")
    builder.node("Run").control_inputs = (first,)
    (edge,) = parsed(draw(builder.graph, style="ports", direction="LR"))["edges"]
    assert (edge["style"], edge["headport"]) == ("dashed", "ctrl:w")


def test_ports_joins_each_body_to_its_caller():
    seen = look_at(draw(while_loop(), style="ports"))
    assert sorted(seen.clusters) == [("body",), ("condition",)]
    assert {"condition", "body"} <= {label for _, _, label in seen.edges}
    for box in ("inputs", "outputs"):
        assert sum(box in lines for lines in seen.nodes) == 3


def test_variables_feeds_what_no_op_writes():
    assert sorted(look_at(draw(convolution().graph, style="variables")).edges) == [
        ("Conv", "Output", "0(tmp)"),
        ("Feed", "Conv", "W(stem/weight)"),
        ("Feed", "Conv", "X(image)"),
    ]


def test_a_startup_and_a_main_program_draw_as_one():
    main, startup = (shared(f"corpus/paddle/train_{name}.pdmodel") for name in ("main", "startup"))
    edges = look_at(draw(main, style="variables", startup=startup)).edges
    assert ("uniform_random", "matmul_v2", "Y(linear_0.w_0)") in edges
    assert not any(source == "Feed" and ".w_0" in label for source, _, label in edges)


def test_both_branches_of_a_tf_function_are_clusters():
    tf = require("tensorflow")

    @tf.function(input_signature=[tf.TensorSpec((), tf.int32)])
    def function(x):
        if tf.random.uniform(()) < 0.5:
            x = tf.square(x)
        return 2 * tf.cast(x, tf.float32) + 5

    seen = look_at(draw(function, style="ports"))
    assert len(seen.clusters) == 2
    assert {"true branch", "false branch"} <= {label for _, _, label in seen.edges}
    assert {("then",), ("else",)} <= set(look_at(draw(function)).clusters)


def test_a_transformer_fits_a_page_as_one_repeated_layer():
    require("transformers")
    model, args, kwargs = shared_module("zoo.py").ZOO["llama"]()
    seen = look_at(draw(model, inputs=args, kwargs=kwargs))
    assert ("layers/0-1", "LlamaDecoderLayer", f"{TIMES}2") in seen.clusters
    assert ("q_proj", "Linear", "weight 32x32") in seen.nodes


@pytest.mark.parametrize("style", STYLES)
def test_a_mark_sets_the_colour_and_has_a_legend(style):
    graph = convolution().graph
    graph.nodes[2].mark = Mark.ADDED
    drawing = draw(graph, style=style)
    assert ("added",) in look_at(drawing).nodes
    (marked,) = (each for each in parsed(drawing)["objects"] if "Conv" in each["label"])
    assert marked["fillcolor"] in labelled(drawing, "added")["label"]


NAMES = {
    **{
        name: name
        for name in (
            *('say "hi"', "it's", "<b>bold</b>", "a|{b}", "]]>", "-->", "&lt;", "&#65;", "&", "<"),
            *(
                "\\N",
                "\\G\\E\\l",
                "end\\",
                "\\\\",
                "卷积层",
                "a:b",
                "graph",
                "50%s",
                "]",
                "]]",
                "a]",
                "[",
            ),
        )
    },
    "two\nlines": "two\\nlines",
    "\x00\x1b": "\\x00\\x1b",
    "\ud800": "\\ud800",
    "\u202eab": "\\u202eab",
}


@pytest.mark.parametrize("style", STYLES)
def test_any_name_stays_text(style):
    builder = GraphBuilder()
    value = builder.input("x", "float32", ())
    for name in NAMES:
        value = op(builder, name, value, name=name, shape=(name,))
        value.name = value.port_name = value.dtype = name
    builder.output("y", value)
    seen = look_at(draw(builder.graph, style=style))
    assert set(NAMES.values()) <= {line for lines in seen.nodes for line in lines}
    for shown in NAMES.values():
        assert any(shown in label for _, _, label in seen.edges)


def test_any_scope_stays_text():
    builder = GraphBuilder()
    value = builder.input("x", "float32", ())
    for index, name in enumerate(NAMES):
        for type in "AB":
            value = op(builder, f"{type}{index}", value, scope=(name,))
    assert {title for (title,) in look_at(draw(builder.graph, depth=2)).clusters} == {
        *NAMES.values()
    }


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["start" + "x" * 100_000 + "end", " ", " " * 100], ids=len)
def test_a_very_long_or_blank_name_is_drawn(style, name):
    builder = GraphBuilder()
    builder.output(name, op(builder, name, builder.input(name, name, (name,)), scope=(name,)))
    shown = "".join("".join(lines) for lines in look_at(draw(builder.graph, style=style)).nodes)
    assert name.strip()[:10] in shown
    assert name.strip()[-10:] in shown
    assert len(shown) < 5000


def test_a_folded_box_counts_each_parameter_once():
    torch, nn = require("torch"), require("torch.nn")

    def block():
        return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.LayerNorm(4))  # 28 parameters

    def counts(depth, *layers):
        seen = look_at(draw(nn.Sequential(*layers), inputs=torch.ones(2, 4), depth=depth))
        return [line for node in seen.nodes for line in node if "parameters" in line]

    one, head = block(), nn.Linear(4, 2)
    assert counts(1, block(), block(), block()) == ["28 parameters each"]
    assert counts(1, one, one, one) == ["28 parameters (shared)"]
    assert counts(1, one, nn.ReLU(), nn.Tanh(), one) == ["28 parameters (shared)"] * 2
    assert counts(0, block(), block(), block(), head) == ["94 parameters"]
    assert counts(0, one, one, one, head) == ["38 parameters (28 shared)"]
