import pytest

import exporter
from examples.resnet import resnet
from exporter.ir import GraphBuilder, Mark, Measurement, Tensor
from tests.support import samples
from tests.support.contract import children
from tests.support.dashboard import eventually
from tests.support.needs import program
from tests.support.page import blocks
from tests.support.samples import op


def test_a_model_opens_scope_by_scope_with_shapes_on_its_edges(show):
    dashboard = show(resnet())
    assert dashboard.shown() == {"image", "stem", "stage1", "stage2", "stage3", "head", "logits"}
    dashboard.expand("stage2/block0/conv1")
    assert {"stage2/block0/conv1/Conv", "stage2/block0/conv1/weight"} <= dashboard.shown()
    assert "?\N{MULTIPLICATION SIGN}32\N{MULTIPLICATION SIGN}16\N{MULTIPLICATION SIGN}16" in (
        dashboard.edge_labels()
    )


@pytest.mark.parametrize(
    "build",
    [lambda: samples.chain(3000), lambda: samples.fan(3000), lambda: samples.dense(150, 150)],
    ids=["chain", "fan", "dense"],
)
def test_a_flat_graph_draws_down_to_its_ops(show, build):
    dashboard, scopes = show(build()), children(exporter.to_graph_def(build()))
    deepest = max(filter(None, scopes), key=lambda scope: (scope.count("/"), len(scopes[scope])))
    dashboard.expand(deepest)
    assert any(name.startswith(f"{deepest}/") for name in dashboard.shown())


def test_names_that_mean_something_to_the_page_draw_as_plain_nodes(show):
    names = ["constructor", "__proto__", "valueOf", "length", "__root__", "__function_library__f"]
    names += ["a:b", "^c", "/d//e/", "编码器", "<img src=x onerror=alert(1)>", '"{\n}']
    builder = GraphBuilder()
    value = builder.constant("c", Tensor("float32", (2,), (float("nan"), float("inf"))))
    for name in names:
        value = op(builder, name, value, name=name, shape=(0, None), attrs={name: name})
        value.producer.device = name
    assert len(show(builder.graph).shown()) == len(names)


def test_interleaved_numbered_ops_do_not_collapse_into_a_cycle(show):
    builder = GraphBuilder()
    value = builder.input("x")
    for index in range(6):
        value = op(
            builder, "Exp", op(builder, "Log", value, name=f"log_{index}"), name=f"exp_{index}"
        )
    dashboard = show(builder.graph)
    assert dashboard.shown(".series") == set()
    assert len(dashboard.shown(".op")) == 13


def test_a_loop_opens_as_scopes(show):
    dashboard = show(samples.while_loop())
    dashboard.expand("loop/body")
    assert {"loop/(loop)", "loop/cond", "loop/body/Add"} <= dashboard.shown()


def test_a_second_export_replaces_the_first_while_tensorboard_runs(show, run):
    dashboard = show(samples.chain(1, "Old"))
    exporter.export_to_tensorboard(samples.chain(1, "New"), run)
    eventually(lambda: "New" in dashboard.get(f"plugin/graphs/graph?run={run.name}").text())
    dashboard.open(run.name)
    assert dashboard.shown() == {"x", "New", "y"}


def test_named_graphs_share_a_run(dashboard, run):
    for name in ("Decoder", "Encoder"):
        exporter.export_to_tensorboard(samples.chain(1, name), run, name=name)
    eventually(
        lambda: set(dashboard.runs().get(run.name, {}).get("tags", ())) >= {"Decoder", "Encoder"}
    )
    assert "Encoder" in dashboard.get(f"plugin/graphs/graph?run={run.name}&tag=Encoder").text()
    dashboard.open(run.name)
    assert dashboard.shown() == {"x", "Decoder", "y"}


@pytest.mark.parametrize("colouring", ["Compute time", "Memory"])
def test_measurements_colour_the_graph(show, colouring):
    graph = samples.chain(2)
    graph.nodes[1].measurement = Measurement(microseconds=1000, output_bytes=1)
    graph.nodes[2].measurement = Measurement(microseconds=1, output_bytes=1000)
    dashboard = show(graph)
    dashboard.choose_tag("profile")
    dashboard.colour_by(colouring)
    hot, cold = ["Relu_1", "Relu_2"][:: 1 if colouring == "Compute time" else -1]
    eventually(lambda: dashboard.fill(hot) == "rgb(251, 106, 74)")  # The top of the scale.
    assert dashboard.fill(cold) == "rgb(255, 245, 240)"


def test_a_new_graph_does_not_get_the_profile_of_the_one_before(dashboard, run):
    graph = samples.chain(1)
    graph.nodes[1].measurement = Measurement(microseconds=7, output_bytes=1)
    route = f"plugin/graphs/run_metadata?run={run.name}&tag=profile"
    exporter.export_to_tensorboard(graph, run)
    eventually(lambda: "all_end_rel_micros" in dashboard.get(route).text())
    exporter.export_to_tensorboard(samples.chain(2), run)
    eventually(lambda: not dashboard.get(route).text())


def test_a_closed_scope_has_its_bytes(show):
    dashboard = show(resnet())
    dashboard.choose_tag("weight_bytes")
    dashboard.colour_by("Memory")
    eventually(lambda: dashboard.fill("stage2") != dashboard.fill("stage1"))


def test_marks_colour_the_graph(show):
    graph = samples.chain(3)
    graph.nodes[1].mark, graph.nodes[2].mark = Mark.ADDED, Mark.REMOVED
    dashboard = show(graph)
    dashboard.colour_by("XLA cluster")
    eventually(lambda: len({dashboard.fill(f"Relu_{number}") for number in (1, 2, 3)}) == 3)


def test_a_changed_constant_is_coloured_and_its_card_begins_with_the_reason(show):
    dashboard = show(exporter.diff(blocks(), blocks(scale=0.25)).graph)
    dashboard.colour_by("XLA cluster")
    dashboard.expand("body/block2/act")
    constant = "body/block2/act/Constant"
    eventually(lambda: dashboard.fill(constant) != dashboard.fill("body/block2/act/Mul"))
    dashboard.page.locator(f"{dashboard.node(constant)} > .nodeshape").dispatch_event("click")
    assert "[0.25]" in dashboard.page.locator(".attr-right").first.text_content()
    assert "why" in dashboard.page.locator(".attr-left").first.text_content()


def test_a_named_graph_can_gain_a_profile(dashboard, run):
    graph = samples.chain(1)
    exporter.export_to_tensorboard(graph, run, name="net")
    graph.nodes[1].measurement = Measurement(microseconds=7, output_bytes=1)
    exporter.export_to_tensorboard(graph, run, name="net")
    eventually(lambda: "net/profile" in dashboard.runs().get(run.name, {}).get("tags", ()))
    query = f"run={run.name}&tag=net/profile"
    assert "all_end_rel_micros: 7" in dashboard.get(f"plugin/graphs/run_metadata?{query}").text()
    assert "Relu" in dashboard.get(f"plugin/graphs/graph?{query}").text()


def test_the_picture_shows_in_the_images_tab(dashboard, run):
    program("dot")
    exporter.export_to_tensorboard(resnet(), run, image=True, name="net")
    eventually(lambda: run.name in dashboard.get("plugin/images/tags").json())
    dashboard.page.goto(f"{dashboard.address}/#images")
    dashboard.wait_for("tf-image-loader img")
    image = dashboard.page.locator("tf-image-loader img").first
    assert eventually(lambda: image.evaluate("image => image.naturalHeight")) > 300
