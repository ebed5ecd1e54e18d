# ruff: noqa: E501
import json

import pytest

from exporter.errors import UnknownShapeWarning
from tests.support import mxnet_models as mxnet
from tests.support.costs import figures
from tests.support.graphs import read
from tests.support.layers import layers, op_counts, results, saved, shapes, weights
from tests.support.needs import manifest, shared


@pytest.mark.parametrize("entry", manifest("mxnet"))
def test_the_corpus_agrees_with_its_manifest(entry):
    graph = read(shared(f"corpus/mxnet/{entry['file']}"), entry["input_shapes"])
    assert op_counts(graph) == entry["ops"]["by_type"]
    assert results(graph) == entry["output_shapes"]
    found = {f"{name}_output": shapes(node.outputs)[0] for name, node in layers(graph).items()}
    assert found == entry["layer_output_shapes"]
    totals = figures(graph)
    assert totals["parameters"] == entry["parameters"]
    assert (totals["buffers"], totals["left_out"]) == (entry["auxiliary_state_values"], [])


IMAGE = (2, 4, 7, 9)
# Op, settings, inputs, outputs, weights. The shapes are those that MXNet itself gives.
RULES = [
    ("Convolution", {"kernel": (3, 3), "num_filter": 6, "num_group": 2, "dilate": (2, 1), "stride": ()}, [IMAGE], [(2, 6, 3, 7)], [(6, 2, 3, 3), (6,)]),
    ("Convolution", {"kernel": (3, 3), "num_filter": 6, "layout": "NHWC"}, [IMAGE], [(2, 2, 5, 6)], [(6, 3, 3, 9), (6,)]),
    ("Deconvolution", {"kernel": (3, 3), "num_filter": 6, "num_group": 2, "stride": (2, 2), "adj": (1, 0)}, [IMAGE], [(2, 6, 16, 19)], [(4, 3, 3, 3)]),
    ("Deconvolution", {"kernel": (4, 4), "num_filter": 1, "stride": (2, 2), "target_shape": (14, 18)}, [IMAGE], [(2, 1, 14, 18)], [(4, 1, 4, 4)]),
    ("FullyConnected", {"num_hidden": 3, "flatten": False}, [IMAGE], [(2, 4, 7, 3)], [(3, 9), (3,)]),
    ("Pooling", {"kernel": (2, 2), "stride": (2, 2), "pad": (1, 1), "pooling_convention": "full"}, [IMAGE], [(2, 4, 5, 6)], []),
    ("LeakyReLU", {"act_type": "prelu"}, [IMAGE], [IMAGE], [(4,)]),
    ("GroupNorm", {"num_groups": 2}, [IMAGE], [IMAGE], [(2,), (2,)]),
    ("Reshape", {"shape": (-3, -2)}, [IMAGE], [(8, 7, 9)], []),
    ("Reshape", {"shape": (0, -4, -1, 2, -3)}, [IMAGE], [(2, 2, 2, 63)], []),
    ("Reshape", {"shape": (-1, 0), "reverse": True}, [IMAGE], [(56, 9)], []),
    ("reshape_like", {"lhs_begin": 1, "lhs_end": 2}, [IMAGE, (2, 2)], [(2, 2, 2, 7, 9)], []),
    ("slice", {"begin": (None, 1, None), "end": (1, None, 2), "step": (None, 2, -1)}, [IMAGE], [(1, 2, 4, 9)], []),
    ("slice_axis", {"axis": -1, "begin": 2, "end": None}, [IMAGE], [(2, 4, 7, 7)], []),
    ("slice_like", {"axes": (2, 3)}, [IMAGE, (1, 1, 3, 5)], [(2, 4, 3, 5)], []),
    ("SliceChannel", {"num_outputs": 2, "axis": 0, "squeeze_axis": 1}, [IMAGE], [(4, 7, 9)] * 2, []),
    ("broadcast_to", {"shape": (0, 3)}, [(2, 1)], [(2, 3)], []),
    ("broadcast_like", {"lhs_axes": (1,), "rhs_axes": (-1,)}, [(2, 1), IMAGE], [(2, 9)], []),
    ("sum", {"axis": 1, "exclude": True}, [IMAGE], [(4,)], []),
    ("mean", {}, [IMAGE], [(1,)], []),
    ("dot", {"transpose_b": True}, [(2, 3, 4), (5, 4)], [(2, 3, 5)], []),
    ("UpSampling", {"scale": 2, "sample_type": "nearest", "num_args": 2}, [IMAGE, IMAGE], [(2, 8, 14, 18)], []),
    ("UpSampling", {"scale": 2, "sample_type": "bilinear", "num_args": 2, "num_filter": 4}, [IMAGE], [(2, 4, 14, 18)], [(4, 1, 4, 4)]),
    ("_contrib_BilinearResize2D", {"height": 3, "width": 5}, [IMAGE], [(2, 4, 3, 5)], []),
    ("_contrib_MultiBoxPrior", {"sizes": (0.1, 0.2), "ratios": (1, 2, 0.5)}, [IMAGE], [(1, 252, 4)], []),
    ("Pad", {"mode": "edge", "pad_width": (0, 0, 0, 0, 1, 2, 3, 4)}, [IMAGE], [(2, 4, 10, 16)], []),
    ("repeat", {"repeats": 2, "axis": 1}, [IMAGE], [(2, 8, 7, 9)], []),
    ("pick", {"axis": 1}, [(2, 4), (2,)], [(2,)], []),
    ("gather_nd", {}, [IMAGE, (2, 5)], [(5, 7, 9)], []),
    ("topk", {"k": 2}, [IMAGE], [(2, 4, 7, 2)], []),
    ("_contrib_box_decode", {}, [(2, 5, 4), (1, 5, 4)], [(2, 5, 4)], []),
    ("_contrib_interleaved_matmul_selfatt_qk", {"heads": 2}, [(5, 3, 12)], [(6, 5, 5)], []),
    ("_contrib_interleaved_matmul_encdec_qk", {"heads": 2}, [(4, 3, 6), (9, 3, 12)], [(6, 4, 9)], []),
    ("_contrib_ROIAlign", {"pooled_size": (3, 3), "position_sensitive": True}, [(1, 18, 7, 7), (6, 5)], [(6, 2, 3, 3)], []),
    ("topk", {"k": 5, "axis": None}, [IMAGE], [(5,)], []),
    ("argsort", {"axis": None}, [(3, 5)], [(15,)], []),
    ("mean", {"axis": (0, 1), "exclude": True}, [(3, 5)], [(3, 5)], []),
    ("squeeze", {}, [(1, 1, 1)], [(1,)], []),
    ("dot", {}, [(4,), (4,)], [(1,)], []),
]  # fmt: skip


def single(op, settings, inputs, outputs, stored):
    operands = [*(f"x{at}" for at in range(len(inputs))), *["it_weight", "it_bias"][: len(stored)]]
    heads = " ".join(f"it:{at}" for at in range(len(outputs)))
    return json.dumps(mxnet.symbol((op, "it", " ".join(operands), settings), heads=heads))


@pytest.mark.parametrize(("op", "settings", "inputs", "outputs", "stored"), RULES)
def test_an_op_has_its_shapes(tmp_path, op, settings, inputs, outputs, stored):
    path = saved(tmp_path, single(op, settings, inputs, outputs, stored))
    node = layers(read(path, tuple(inputs)))["it"]
    assert ([value.shape for value in node.outputs], weights(node)) == (outputs, stored)


def test_a_fused_rnn_sizes_its_weights_and_states(tmp_path):
    settings = {"mode": "lstm", "state_size": 3, "num_layers": 2, "bidirectional": True}
    path = saved(tmp_path, json.dumps(mxnet.symbol(("RNN", "it", "x w h c", settings))))
    graph = read(path, (5, 2, 4))
    assert shapes(node.outputs[0] for node in graph.inputs[1:]) == [[4, 2, 3]] * 2
    matrices, found = 2 * 12 * (4 + 3) + 2 * 12 * (6 + 3), figures(graph)
    assert (found["parameters"], found["macs"]) == (matrices + 8 * 12, 10 * matrices)


def test_an_lstm_may_project_its_state(tmp_path):
    settings = {"mode": "lstm", "state_size": 5, "num_layers": 2, "projection_size": 3}
    path = saved(tmp_path, json.dumps(mxnet.symbol(("RNN", "it", "x w h c", settings))))
    graph = read(path, (7, 2, 4))
    assert shapes(node.outputs[0] for node in graph.inputs[1:]) == [[2, 2, 3], [2, 2, 5]]
    assert results(graph) == {"it_output": [7, 2, 3]}
    matrices, found = 20 * (4 + 3) + 20 * (3 + 3) + 2 * 5 * 3, figures(graph)
    assert (found["parameters"], found["macs"]) == (matrices + 4 * 20, 14 * matrices)


def test_gluon_names_are_scopes_and_a_loop_counts_each_step(tmp_path):
    graph = read(saved(tmp_path, json.dumps(mxnet.gluon())))
    dense = layers(graph)["net0_dense0_fwd"]
    assert (dense.inputs[1].producer.path, weights(dense)) == ("net0/dense0/weight", [(6, 4)])
    assert results(graph) == {"loop_output": [5, 2, 3], "loop_output1": [2, 3]}
    assert figures(graph)["macs"] == 5 * 6 * 4 + 5 * 2 * 3 * 3


def test_an_old_file_gets_its_statistics_and_the_shape_of_its_label(tmp_path):
    path = saved(tmp_path, json.dumps(mxnet.old()))
    graph = read(path, (7, 1, 4, 4))
    assert {node.name: node.outputs[0].shape for node in graph.inputs} == {
        "data": (7, 1, 4, 4),
        "softmax_label": (7,),
    }
    assert (figures(graph)["parameters"], figures(graph)["buffers"]) == (18 + 4, 4)
    with pytest.warns(UnknownShapeWarning, match="--input data="):
        read(path)
