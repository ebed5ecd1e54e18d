from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import exporter
from examples.resnet import resnet
from tests.support.contract import by_name, logged
from tests.support.graphs import only, read, with_op
from tests.support.needs import require
from tests.support.onnx_models import parse

require("onnxruntime")

SLOW_MIDDLE = """
g (float[n, n] x) => (float y) { a = Relu(x)  b = MatMul(a, a)  y = ReduceSum<keepdims=0>(b) }
"""
X = np.ones((512, 512))


def test_a_slow_unnamed_node_is_the_hottest_and_outputs_have_their_size():
    model = parse(SLOW_MIDDLE)
    before = model.SerializeToString()
    graph = read(model, X, profile=True)
    measured = {node.op: node.measurement for node in graph.nodes if node.measurement}
    assert max(measured, key=lambda op: measured[op].microseconds) == "MatMul"
    sizes = {op: each.output_bytes for op, each in measured.items()}
    assert sizes == {"Relu": 512 * 512 * 4, "MatMul": 512 * 512 * 4, "ReduceSum": 4}
    assert model.SerializeToString() == before


def test_nodes_in_functions_and_branches_are_measured_if_they_run():
    model = parse("""
        g (float[2] x, bool c) => (float[2] y) {
          a = local.f(x)
          y = If(c) <then_branch = t () => (float[2] r) { r = Sin(a) },
                     else_branch = e () => (float[2] r) { r = Cos(a) }>
        }
        <domain: "local", opset_import: ["" : 17]> f (p) => (q) { q = Exp(p) }
    """)
    graph = read(model, {"c": False}, profile=True)
    assert {node.op for node in graph.walk() if node.measurement} == {"Exp", "Cos"}


@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_fused_kernels_time_goes_to_the_product_that_it_replaced(tmp_path, is_quantised):
    path, feeds = tmp_path / "m.onnx", {"x": np.ones((1, 32, 64, 64), np.float32)}
    model = parse("""g (float[1, 32, 64, 64] x) => (float[1, 32, 64, 64] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w)  b = Relu(a)  c = Conv(b, v)  y = Relu(c) }""")
    for name, side in (("w", 3), ("v", 1)):
        weight = np.random.default_rng(0).random((32, 32, side, side), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path)
    if is_quantised:
        reader = SimpleNamespace(get_next=[None, feeds].pop)
        tools = require("onnxruntime.quantization")
        tools.quantize_static(path, path, reader, activation_type=tools.QuantType.QUInt8)
    graph = read(path, feeds, profile=True)
    assert all(node.measurement.microseconds for node in with_op(graph, "Conv"))
    assert not any(node.measurement.microseconds for node in with_op(graph, "Relu"))
    if is_quantised:
        assert with_op(graph, "Conv")[0].measurement.kernel == "QLinearConv"
    assert "kernels of no node" not in dict(graph.profile.elsewhere)


def test_made_up_sizes_are_said():
    with pytest.warns(exporter.ExportWarning, match="profiled as 1x1"):
        graph = read(parse(SLOW_MIDDLE), profile=True)
    assert only(with_op(graph, "Relu")).measurement.output_bytes == 4


def test_a_file_with_external_data_is_logged_scope_by_scope(tmp_path):
    pytest.importorskip("onnxruntime", minversion="1.18", reason="the model has IR version 10")
    path, image = tmp_path / "model.onnx", np.ones((2, 3, 32, 32))
    onnx.save(resnet(), path, save_as_external_data=True, location="weights")
    exporter.export_to_tensorboard(path, tmp_path / "run", image, profile=True)
    run = logged(tmp_path / "run")
    metadata = run.RunMetadata("profile")
    stats = only(metadata.step_stats.dev_stats).node_stats
    ops = [name for name, node in by_name(run.Graph()).items() if node.input and name != "logits"]
    assert sorted(each.node_name for each in stats) == sorted(ops)
    stage = [each for each in stats if each.node_name.startswith("stage2/")]
    span = stage[-1].all_start_micros + stage[-1].all_end_rel_micros - stage[0].all_start_micros
    assert span == sum(each.all_end_rel_micros for each in stage)

    (tmp_path / "weights").unlink()
    with pytest.raises(exporter.ExportError, match="external data"):
        exporter.read(path, image, profile=True)


def test_external_data_outside_the_models_folder_is_not_read(tmp_path):
    onnx.save(resnet(), tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    model = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    for entry in (each for weight in model.graph.initializer for each in weight.external_data):
        if entry.key == "location":
            entry.value = "../weights"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(exporter.ExportError, match="could not run"):
        exporter.read(tmp_path / "inner" / "model.onnx", np.ones((1, 3, 32, 32)), profile=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"z": X}, "no input 'z'"), ((X, X), "one more"), (np.ones((2, 3)), "could not run")],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(exporter.ExportError, match=message):
        exporter.read(parse(SLOW_MIDDLE), inputs, profile=True)


def test_other_frameworks_say_that_they_cannot_profile(tmp_path):
    with pytest.raises(exporter.ExportError, match="Profiling is not supported"):
        exporter.export_to_tensorboard(exporter.to_graph_def(resnet()), tmp_path, profile=True)
