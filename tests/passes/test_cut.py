import json
from random import Random

import pytest
from tensorboard.compat.proto.graph_pb2 import GraphDef

from examples.resnet import resnet
from exporter import ExportError, read, subgraph, to_graph_def
from exporter.errors import UsageError
from exporter.ir import Binding, Body, BodyKind, GraphBuilder, NodeKind, validate
from tests.support import samples
from tests.support.contract import by_name, drawable
from tests.support.graphs import at, only, with_op
from tests.support.needs import require, shared
from tests.support.onnx_models import parse
from tests.support.samples import op


def cut(model, *args, **kwargs):
    part = subgraph(model, *args, **kwargs)
    validate(part)
    return part


def paths(graph):
    return {node.path for node in graph.nodes}


def graph_of(inputs_by_name):
    builder = GraphBuilder()
    nodes = {name: builder.node("Op", name) for name in inputs_by_name}
    for node in nodes.values():
        node.add_output("float32_ref", (2,))
        node.add_output("int32", (3,))
    for name, references in inputs_by_name.items():
        for source, _, port in (each.partition(":") for each in references):
            if source[0] == "^":
                nodes[name].control_inputs += (nodes[source[1:]],)
            else:
                nodes[name].inputs.append(nodes[source].outputs[int(port or 0)])
    return builder.graph


def test_the_cases_with_tensorflows_own_results():
    book = json.loads(shared("cases/subgraph.json").read_text())
    assert book["cases"]
    for case in book["cases"]:
        graph = graph_of(book["graphs"][case["graph"]])
        request = {key: case.get(key, ()) for key in ("feeds", "fetches", "targets")}
        if "error" in case:
            with pytest.raises(ExportError, match=case["error"]):
                subgraph(graph, **request)
            continue
        nodes = by_name(drawable(cut(graph, **request, device=book["device"])))
        assert set(nodes) == set(case["nodes"])
        assert all(source in nodes[reader].input for source, reader in case.get("edges", ()))
        for name, node in nodes.items():
            assert node.op == {"_recv": "_Recv", "_send": "_Send"}.get(name[:5], "Op")
            assert node.device == ("" if node.op == "Op" else book["device"])


@pytest.mark.parametrize("seed", range(25))
def test_we_keep_the_ops_that_tensorflow_keeps(seed):
    tf, random = require("tensorflow"), Random(seed)
    with tf.Graph().as_default() as graph:
        values = [tf.compat.v1.placeholder(tf.float32, [2], f"in/x{n}") for n in range(3)]
        for _ in range(30):
            with graph.control_dependencies(random.sample(values, random.choice([0, 0, 0, 1]))):
                a, b = random.choices(values[-8:], k=2)
                values += tf.unstack(tf.stack([a, b])) if random.random() < 0.3 else [a * b]
    feeds, fetches = random.sample(values[3:-6], 3), random.sample(values[-6:], 2)
    target = random.choice(values[3:]).op.name
    part = cut(
        graph, feeds=[v.name for v in feeds], fetches=[v.name for v in fetches], targets=[target]
    )

    with tf.Graph().as_default() as rewired:
        stand_ins = {
            v.name: tf.compat.v1.placeholder(tf.float32, [2], f"fed_{v.op.name}_{v.value_index}")
            for v in feeds
        }
        tf.import_graph_def(graph.as_graph_def(), stand_ins, name="")
    wanted = [target, *(v.op.name for v in fetches)]
    pruned = tf.compat.v1.graph_util.extract_sub_graph(rewired.as_graph_def(), wanted)
    assert {node.path for node in part.nodes if node.op != "_Send"} == {
        node.name.replace("fed_", "_recv_") for node in pruned.node
    }


def test_a_feed_keeps_its_shape_and_drops_its_reference_type():
    part = cut(graph_of({"a": [], "b": ["a"]}), feeds="a", targets="b")
    (value,) = at(part, "b").inputs
    assert (value.producer.op, value.dtype, value.shape) == ("_Recv", "float32", (2,))


def test_control_edges_count_and_cycles_stay_whole():
    graph = graph_of({"a": [], "b": ["d"], "c": ["b", "^a"], "d": ["c"], "e": ["d"]})
    assert paths(cut(graph, targets="b")) == set("abcd")


def test_to_wait_for_a_fed_placeholder_is_to_wait_for_the_feed():
    graph = graph_of({"a": [], "b": ["^a"]})
    at(graph, "a").kind = NodeKind.INPUT
    part = cut(graph, feeds="a", targets="b")
    assert [node.path for node in at(part, "b").control_inputs] == ["_recv_a_0"]
    assert paths(part) == {"_recv_a_0", "b"}


def test_a_loop_stays_whole_and_its_captured_value_can_be_fed():
    graph = samples.while_loop()
    before = to_graph_def(graph)
    part = cut(graph, feeds="step", fetches="y")
    assert paths(part) == {"start", "limit", "_recv_step_0", "loop", "_send_loop_0"}
    assert only(with_op(part, "Add")).inputs[1].producer.op == "_Recv"
    assert to_graph_def(graph) == before


def test_a_cut_may_go_through_a_body_whose_other_work_stays():
    graph = samples.while_loop()
    body = GraphBuilder()
    body.graph = at(graph, "loop").bodies[1].graph
    op(body, "Print")
    kept = paths(cut(graph, feeds="loop/body/Add", fetches="loop/(loop)"))
    assert "loop/body/Print" in kept
    assert not kept & {"step", "loop/body/Add"}


def test_work_that_is_not_needed_inside_a_call_is_pruned():
    main, function = GraphBuilder(), GraphBuilder()
    x = function.input("x")
    function.output("a", op(function, "Sin", x))
    function.output("b", op(function, "Cos", x))
    call = main.node("Call", "f", inputs=[main.input("x")])
    call.bodies = (Body(BodyKind.CALL, function.graph, (Binding(0),)),)
    op(main, "Neg", call.add_output())
    op(main, "Abs", call.add_output())
    assert paths(cut(main.graph, targets="Abs")) == {"x", "f/Cos", "Abs"}


@pytest.mark.parametrize(
    "name", ["stem/Relu", "stem/Relu:0", "/stem/Relu", "/stem/Relu:0", "/stem/Relu_output", "stem"]
)
def test_a_tensor_goes_by_any_of_its_names(name):
    part = cut(resnet(), fetches=[name])
    assert [node.op for node in part.nodes if node.inputs] == ["Conv", "Relu", "_Send"]


def test_numbered_and_grouped_ops_go_by_their_dashboard_names():
    names = [node.name for node in to_graph_def(samples.chain(400)).node]
    part = cut(samples.chain(400), feeds=names[19], targets=names[21])
    assert names[19].startswith(".part_1/")
    assert [node.op for node in part.nodes] == ["_Recv", "Relu", "Relu"]


@pytest.mark.parametrize("name", ["stage2/block0", "/stage2/block0/", "stage2.block0"])
def test_a_scope_comes_with_its_boundary(name):
    whole = read(resnet())
    assert paths(cut(whole, scope=name)) == {
        *(path for path in paths(whole) if path.startswith("stage2/block0/")),
        "_recv_stage1/block1/relu2/Relu_0",
        "_send_stage2/block0/relu2/Relu_0",
    }


def test_a_tensor_of_the_main_graph_comes_before_one_of_a_function():
    model = parse("""
        g (float[2] x) => (float[2] y) { h = Exp(x)  a = local.f(h)  y = local.f(a) }
        <domain: "local", opset_import: ["" : 17]>
        f (p) => (a) { h = Sin(p)  t = Cos(h)  a = Abs(t) }
    """)

    def ops(name):
        return [node.op for node in cut(model, fetches=name).nodes if node.kind is NodeKind.OP]

    assert ops("h") == ["Exp"]
    assert ops("a") == ["Exp", "Sin", "Cos", "Abs"]
    with pytest.raises(ExportError, match="Several tensors are named 't'"):
        ops("t")


def test_a_weight_goes_by_its_dotted_name():
    builder = GraphBuilder()
    op(builder, "Neg", builder.parameter("weight", "float32", (2,), ("layers", "1")))
    assert "layers/1/weight" in paths(cut(builder.graph, fetches="layers.1.weight"))


def test_hops_reach_both_ways():
    assert paths(cut(samples.chain(9), around="Relu_5", hops=1)) == {
        *("_recv_Relu_3_0", "Relu_4", "Relu_5", "Relu_6", "_send_Relu_6_0")
    }


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"fetches": "head/Gem:0"}, "Did you mean 'head/Gemm'"),
        ({"targets": "Flatten"}, "Did you mean 'head/Flatten'"),
        ({"scope": "stage2/blok1"}, "Did you mean 'stage2/block1'"),
        ({"fetches": "head/Gemm:1"}, "has 1 output"),
        ({"feeds": "image"}, "Name a fetch or a target"),
        ({"fetches": "logits", "scope": "head"}, "exactly one way"),
        ({"scope": ""}, "was not found"),
        ({"fetches": "logits", "device": 3}, "are names"),
        ({"fetches": [3]}, "are names"),
        ({"around": "image", "hops": -1}, "hops must be"),
    ],
)
def test_a_wrong_request_says_what_to_do(request_, message):
    with pytest.raises(ExportError, match=message):
        subgraph(resnet(), **request_)


def test_a_graph_def_gives_the_same_part_read_whole_or_in_part():
    graph_def = GraphDef()
    edges = {"x": [], "w": [], "a": ["x"], "b": ["a:0", "^w"], "c": ["b"], "d": ["a"]}
    for name, inputs in edges.items():
        op = "Relu" if inputs else "Placeholder" if name == "x" else "VariableV2"
        node = graph_def.node.add(name=name, op=op, input=inputs)
        node.attr["_output_shapes"].list.shape.add().dim.add(size=2)
    for cut in ({"targets": "b"}, {"feeds": "a:0", "fetches": ["c:0"]}, {"targets": "^d"}):
        assert str(subgraph(graph_def, **cut)) == str(subgraph(read(graph_def), **cut))
    with pytest.raises(UsageError, match="Did you mean 'd'"):
        subgraph(graph_def, targets=["b", "dd"])
