"""ONNX Runtime's own format."""

from collections import Counter

import onnx
import pytest

import exporter
from examples.resnet import resnet
from exporter.errors import DamagedModelError
from exporter.ir import NodeKind
from tests.support.costs import figures
from tests.support.graphs import read
from tests.support.needs import manifest, require, shared
from tests.support.onnx_models import LAYERS, parse, value
from tests.support.ort_models import as_ort


def saved_by_the_runtime(model, path, level="ORT_ENABLE_EXTENDED"):
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    runtime.InferenceSession(model.SerializeToString(), options)
    return path


def test_it_is_the_graph_that_the_runtime_also_saves_as_onnx(tmp_path):
    pytest.importorskip("onnxruntime", minversion="1.18")  # The model has opset 21.
    ours, theirs = (saved_by_the_runtime(resnet(), tmp_path / name) for name in ("a.ort", "a.onnx"))
    graph = read(ours.rename(tmp_path / "no extension"))
    assert graph.format == "ort"
    assert "FusedConv" in {node.op for node in graph.nodes}
    assert not exporter.diff(graph, theirs)
    assert figures(graph)["parameters"] == figures(theirs)["parameters"]
    assert figures(graph)["macs"] == figures(resnet())["macs"]


def test_bodies_sequences_and_given_sizes(tmp_path):
    model = parse("""g (float[n, 3] x, bool c) => (seq(float[?, 3]) y) {
        z = If (c) <then_branch = t () => (float[?, 3] a) { a = Concat <axis = 0> (x, x) },
                    else_branch = e () => (float[?, 3] b) { two = Constant <value_ints = [2, 1]> ()
                                                            b = Tile (x, two) }>
        y = SequenceConstruct (z) }""")
    path = saved_by_the_runtime(model, tmp_path / "a.ort", "ORT_DISABLE_ALL")
    assert value(read(path), "z").shape == ("2*n", 3)
    graph = read(path, {"x": (5, 3)})
    assert (value(graph, "z").shape, value(graph, "y").dtype) == ((10, 3), "sequence(float32)")
    assert value(graph, "b").producer.inputs[0] is value(graph, "x")


def test_a_truncated_file_is_named_as_such(tmp_path):
    data = as_ort(parse(LAYERS))
    (tmp_path / "a.ort").write_bytes(data[: len(data) // 2])
    with pytest.raises(DamagedModelError, match="looks like an ONNX Runtime model"):
        exporter.read(tmp_path / "a.ort")


def test_a_weight_that_is_too_large_to_read_still_counts(tmp_path):
    model = parse("g (float[1, 64] x) => (y) { y = MatMul (x, w) }")
    model.graph.initializer.append(onnx.helper.make_tensor("w", 1, [64, 64], [0.0] * 4096))
    (tmp_path / "a.ort").write_bytes(as_ort(model))
    assert figures(tmp_path / "a.ort")["weight_bytes"] == 4 * 4096


@pytest.mark.parametrize("entry", manifest("ort"))
def test_the_corpus_agrees_with_its_manifest(entry):
    graph = read(shared(f"corpus/ort/{entry['file']}"))
    ops = [node for node in graph.nodes if node.kind is NodeKind.OP]
    types = [".".join(filter(None, (node.attrs.get("domain"), node.op))) for node in ops]
    assert Counter(types) == entry["ops"]["by_type"]
    ends = len(graph.inputs) + len(graph.outputs)
    assert len(graph.nodes) - len(ops) - ends == entry["initializers"]
    for name, shape in (entry["input_shapes"] | entry["output_shapes"]).items():
        assert value(graph, name).shape == tuple(d if type(d) is int else None for d in shape)
