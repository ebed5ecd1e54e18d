from collections import Counter

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

import exporter
from exporter.errors import DamagedModelError, IncompleteGraphWarning
from exporter.ir import GraphBuilder, NodeKind, Tensor
from exporter.passes.inline import inline
from exporter.readers.tensorflow import READERS
from exporter.readers.tensorflow.messages import parse_binary
from exporter.readers.tensorflow.recognise import Container
from exporter.readers.toolkit.files import ModelFile
from tests.support.graphs import ancestors, at, only, read, read_quietly, with_op
from tests.support.needs import manifest, shared, shared_module
from tests.support.tensorflow_models import TEXT, graph_def, meta_graph


def written(path, data):
    path.write_bytes(data)
    return path


def test_a_graph_passes_through():
    flat = inline(read(graph_def()))
    assert (at(flat, "loop").device, at(flat, "loop").control_inputs) == (
        "/cpu:0",
        (at(flat, "old"),),
    )
    assert at(flat, "old").outputs[0].dtype == "float32_ref"
    assert at(flat, "fill").attrs["value"] == Tensor("float16", (3,), (1.0, 1.0, 1.0))
    weight = at(flat, "w").outputs[0]
    assert (weight.producer.kind, weight.dtype, weight.shape) == ("parameter", "float32", (4,))
    assert at(flat, "loop/body/read").inputs == [weight]
    product = at(flat, "loop/body/mul")
    assert (product.inputs[0].port, product.inputs[0].dtype) == (1, "int32")
    assert product.input_names == ("x", "y")


@pytest.mark.parametrize(
    "data",
    [
        graph_def().SerializeToString(),
        meta_graph().SerializeToString(),
        TEXT.encode(),
        str(meta_graph()).encode(),
    ],
    ids=["binary", "meta", "text", "meta-text"],
)
def test_every_form_gives_one_graph(tmp_path, data):
    path = written(tmp_path / "模型", data)
    assert exporter.to_graph_def(path) == exporter.to_graph_def(graph_def())


def test_a_signature_keeps_only_what_it_needs(tmp_path):
    written(tmp_path / "saved_model.pbtxt", f"meta_graphs {{ {meta_graph()} }}".encode())
    graph = read(tmp_path)
    assert [node.name for node in graph.nodes] == ["x", "w", "old", "loop", "out"]
    assert only(graph.inputs).outputs[0].name == "in"


def test_weights_stay_out_of_the_log(tmp_path):
    frozen = graph_def()
    tensor = frozen.node.add(name="big", op="Const").attr["value"].tensor
    tensor.dtype, tensor.tensor_content = 1, bytes(1 << 20)
    tensor.tensor_shape.dim.add(size=1 << 18)
    for data in (frozen.SerializeToString(), str(frozen).encode()):
        graph = read(written(tmp_path / "frozen", data))
        assert at(graph, "big").attrs["value"] == Tensor("float32", (1 << 18,))
        assert exporter.to_graph_def(graph).ByteSize() < 10_000


def test_a_missing_producer_is_named():
    broken = graph_def()
    broken.node.add(name="lost", op="Neg", input=["x:3"]).attr.get_or_create("_output_shapes")
    with pytest.warns(IncompleteGraphWarning, match="lost <- x:3"):
        assert at(read(broken), "lost").inputs == [None]


def test_our_own_graphs_read_back():
    builder = GraphBuilder()
    shape = builder.node("Shape", "shape", inputs=[builder.input("x", "float32", ("batch", 3))])
    builder.output("y", shape.add_output("int64", (2,)))
    again = read(exporter.to_graph_def(builder.graph))
    assert at(again, "x").outputs[0].shape == ("batch", 3)
    assert at(again, "y").inputs[0].dtype == "int64"
    exported = exporter.to_graph_def(graph_def())
    assert [n.path for n in read(exported).nodes] == [n.name for n in exported.node]


def test_a_log_gives_its_latest_whole_graph(tmp_path):
    later, last = graph_def(), tmp_path / "a.tfevents"
    later.node.add(name="new", op="Neg", input=["x"]).attr.get_or_create("_output_shapes")
    for time, graph, path in ((1, graph_def(), tmp_path / "b.tfevents"), (2, later, last)):
        with path.open("wb") as file:
            event = Event(wall_time=time, graph_def=graph.SerializeToString())
            RecordWriter(file).write(event.SerializeToString())
    assert len(with_op(read(tmp_path), "Neg")) == 1
    written(last, last.read_bytes()[:-50])
    assert not with_op(read(tmp_path), "Neg")
    with pytest.raises(DamagedModelError, match="cut short"):
        read(last)


@pytest.mark.parametrize("entry", manifest("tensorflow"))
def test_corpus(entry):
    path = shared(f"corpus/tensorflow/{entry['file']}")
    if "expect_error" in entry:
        with pytest.raises(exporter.ExportError, match=entry["expect_error"]):
            read(path)
        return
    graph = read_quietly(path)
    assert shared_module("tools/check_logdir.py").problems(exporter.to_graph_def(graph)) == []
    # The manifest does not count a function's arguments and results.
    formals = {node for body in graph.graphs()[1:] for node in body.inputs}
    shown = [n for n in graph.walk() if n not in formals and n.kind is not NodeKind.OUTPUT]
    if entry["format"] != "savedmodel":
        assert Counter(node.op for node in shown) == entry["ops"]
        return
    stored = only(parse_binary(Container.SAVED_MODEL, path.read_bytes()).meta_graphs).graph_def
    nodes = [*stored.node, *(node for each in stored.library.function for node in each.node_def)]
    assert Counter(node.op for node in nodes) == entry["ops"]
    assert Counter(node.op for node in shown) <= Counter(entry["ops"])
    flat = inline(graph)
    assert ancestors(only(flat.outputs)) == set(flat.nodes) - set(flat.outputs)


def test_a_keras_saved_model_reads_as_its_layers():
    flat = inline(read(shared("corpus/tensorflow/tf2_keras_kws")))
    assert {(*node.scope, node.name)[0] for node in flat.nodes} == {
        "input_1",
        "functional_1",
        "dense",
    }
    assert at(flat, "functional_1/conv2d/kernel").outputs[0].shape == (10, 4, 1, 64)
    assert at(flat, "functional_1/batch_normalization/moving_mean").kind is NodeKind.BUFFER
    assert (len(with_op(flat, "Conv2D")), len(with_op(flat, "DepthwiseConv2dNative"))) == (5, 4)


def test_no_other_format_is_claimed():
    for path in shared("corpus").rglob("*"):
        if "tensorflow" not in path.relative_to(shared("corpus")).parts:
            with ModelFile(path) as file:
                assert not any(reader.recognises(file) for reader in READERS[:2]), path


def message(*fields):
    """Encode numbered fields, each a small number or some bytes."""
    return b"".join(
        bytes([number << 3, value])
        if isinstance(value, int)
        else bytes([number << 3 | 2, len(value)]) + value
        for number, value in fields
    )


TWO_NAMES = message((1, b"image"), (2, b"Input"))
LOOKALIKES = {
    "a list of named things": message((1, TWO_NAMES), (1, TWO_NAMES)),
    "Core ML": message((1, 1), (2, message((2, message((1, TWO_NAMES))))), (10, 1)),
    "sentencepiece": message((1, message((1, b"<unk>"), (3, 2))), (2, message((1, TWO_NAMES)))),
    "ONNX tensor": message((1, 1), (2, 1), (8, b"Const")),
    "ONNX graph": message((1, message((1, b"x"), (2, b"Relu"), (4, b"Relu"))), (11, TWO_NAMES)),
    "Caffe2": message((1, b"net"), (2, message((1, TWO_NAMES), (2, b"y"), (4, b"Relu")))),
    "XLA": message((1, message((1, b"jit_f"), (2, b"Identity"), (3, TWO_NAMES), (6, 4)))),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_other_protobuf_formats_are_not_claimed(name, tmp_path):
    with ModelFile(written(tmp_path / "model.pb", LOOKALIKES[name])) as file:
        assert not READERS[0].recognises(file)
