"""Deep scopes and deep control flow either work in every function, or are refused by name."""

import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

import exporter
from exporter.errors import LimitError
from exporter.ir import Graph, Node, NodeKind

USES = {
    "export": lambda model, folder: exporter.export_to_tensorboard(model, folder / "logs"),
    "draw": lambda model, _: exporter.draw(model).source,
    "ports": lambda model, _: exporter.draw(model, style="ports").source,
    "summary": lambda model, _: exporter.summary(model).to_dict(),
    "diff": lambda model, _: not exporter.diff(model, model),
}
every_use = pytest.mark.parametrize("use", USES.values(), ids=list(USES))


def scoped_graph(depth):
    """Make nodes by hand, as another package's reader may, with an op on every level."""
    nodes = [Node("Placeholder", "x", kind=NodeKind.INPUT)]
    for level in range(depth + 1):
        value = nodes[-1].add_output("float32", (1,))
        nodes.append(Node("Relu", "", ("s",) * level, inputs=[value]))
    return Graph("deep", nodes)


def nested_onnx(op, depth):
    """Fill the messages in place, because protobuf will not copy one that is so deep."""

    def info(name, dtype=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, dtype, [])

    inputs = [info("x"), info("c", TensorProto.BOOL), info("n", TensorProto.INT64)]
    model = helper.make_model(helper.make_graph([], "g", inputs, [info("y0")]))
    graph = model.graph
    for level in range(1, depth + 1):
        reads = ["c"] if op == "If" else ["n", "c", "x"]
        node = graph.node.add(op_type=op, input=reads, output=[f"y{level - 1}"])
        name = "then_branch" if op == "If" else "body"
        graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
        graph.name = f"g{level}"
        if op == "If":
            negate = helper.make_node("Neg", ["x"], [f"e{level}"])
            other = helper.make_graph([negate], "else", [], [info(f"e{level}")])
            node.attribute.append(helper.make_attribute("else_branch", other))
        else:
            go = info(f"go{level}", TensorProto.BOOL)
            graph.input.extend([info(f"i{level}", TensorProto.INT64), go, info(f"v{level}")])
            graph.output.append(go)
        graph.output.append(info(f"y{level}"))
    graph.node.add(op_type="Relu", input=["x"], output=[f"y{depth}"])
    return model


@every_use
def test_scopes_work_up_to_the_limit(use, tmp_path):
    assert use(scoped_graph(200), tmp_path)


@every_use
def test_scopes_2000_deep_are_refused(use, tmp_path):
    with pytest.raises(LimitError, match="200 levels"):
        use(scoped_graph(2000), tmp_path)
    assert not list(tmp_path.iterdir())


@every_use
@pytest.mark.parametrize("op", ["If", "Loop"])
def test_control_flow_100_deep_works_in_memory_and_is_refused_in_a_file(use, op, tmp_path):
    model, path = nested_onnx(op, 100), tmp_path / "model.onnx"
    assert use(model, tmp_path)
    path.write_bytes(model.SerializeToString())  # Each level is three messages.
    with pytest.raises(LimitError, match="200 levels"):
        use(path, tmp_path)


def test_a_file_too_deep_for_protobuf_is_not_called_damaged(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(nested_onnx("If", 40).SerializeToString())
    with pytest.raises(DecodeError) as refusal:
        onnx.load(path)
    if "MaxDepth" not in str(refusal.value):
        pytest.skip("This protobuf does not say why it refuses a message.")
    with pytest.raises(LimitError, match="100 levels of messages"):
        exporter.read(path)


def test_a_summary_of_a_cut_out_loop_says_that_it_counts_one_trip():
    part = exporter.subgraph(nested_onnx("Loop", 1), scope="Loop")
    with pytest.warns(exporter.ExportWarning, match="each loop's body counts once"):
        exporter.summary(part)
