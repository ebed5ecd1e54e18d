"""Files in each encoding."""

import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import exporter
from exporter.errors import DamagedModelError
from exporter.ir import NodeKind
from exporter.readers import ModelFile
from exporter.readers.onnx.recognition import is_model_file
from tests.support.graphs import at, read
from tests.support.needs import ROOT, manifest, shared
from tests.support.onnx_models import ENCODINGS, MODEL, parse, value


def described(graph):
    return [
        (node.path, node.op, node.attrs, [(each.dtype, each.shape) for each in node.outputs])
        for node in graph.walk()
    ]


def saved(folder, content, name="model.onnx"):
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize("entry", manifest("onnx"))
def test_a_corpus_file_gives_its_ops(entry):
    graph = read(shared(f"corpus/onnx/{entry['file']}"))
    stored = {each.name: each for each in graph.graphs()} if "functions" in entry["file"] else None
    nodes = [node for each in (stored or {}).values() for node in each.nodes] or graph.walk()
    ops = [node.op for node in nodes if node.kind is NodeKind.OP or node.op == "Constant"]
    assert (graph.format, Counter(ops)) == ("onnx", entry["ops"])


def test_no_file_of_another_format_is_claimed():
    claimed = []
    for path in shared("corpus").rglob("*"):
        with ModelFile(path) as file:
            if is_model_file(file) and not path.name.startswith("ge_onnx"):
                claimed.append(path)
    expected = [shared(f"corpus/onnx/{entry.id}") for entry in manifest("onnx")]
    assert sorted(claimed) == sorted(expected)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_gives_the_graph_of_the_proto(tmp_path, encoding):
    model = parse(MODEL)
    path = saved(tmp_path, ENCODINGS[encoding](model))
    assert described(read(path)) == described(read(model))


def test_textual_syntax_may_have_comments_and_no_header(tmp_path):
    text = b"// A note (\n# Another\nnet (float[2] x) => (y) {\n  y = Relu (x)\n}\n// The end\n"
    assert value(read(saved(tmp_path, text, "net.txt")), "y").shape == (2,)


def weighted():
    model = parse("net (float[1, 64] x) => (y) { h = MatMul (x, w) y = Reshape (h, shape) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((64, 100), "f"), "w"))
    model.graph.initializer.append(numpy_helper.from_array(np.array([-1, 25]), "shape"))
    return model


def test_external_data_is_not_needed_and_not_read(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(weighted(), path, save_as_external_data=True, location="data", size_threshold=0)
    present = read(path)
    (tmp_path / "data").unlink()
    assert described(read(path)) == described(present)
    assert at(present, "shape").attrs["value"].values is None
    assert (value(present, "w").shape, value(present, "y").shape) == ((64, 100), (None, None))


def test_a_proto_is_left_as_it_was():
    model = weighted()
    before = model.SerializeToString()
    assert value(read(model), "y").shape == (4, 25)
    assert model.SerializeToString() == before


def test_names_that_are_not_utf8_keep_their_edges(tmp_path):
    content = parse("g (float[1] x) => (y) { QQ = Relu (x) y = Neg (QQ) }").SerializeToString()
    graph = read(saved(tmp_path, content.replace(b"QQ", b"\xff\xfe")))
    assert value(graph, "y").producer.inputs[0].producer.op == "Relu"


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (onnx.ModelProto(), "has no graph"),
        (helper.make_model(parse(MODEL).graph, opset_imports=[]), "no operator set"),
        (parse("g (float[1] x) => (a) { a = Add (x, b) b = Relu (a) }"), "its own output"),
    ],
)
def test_a_proto_that_breaks_the_rules_is_refused(model, cause):
    with pytest.raises(DamagedModelError, match=cause):
        exporter.read(model)


def test_recognising_imports_nothing_heavy():
    code = "import sys, exporter.readers.onnx; assert not {'onnx', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
