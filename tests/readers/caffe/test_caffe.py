# ruff: noqa: E501
import pytest

import exporter
from exporter.errors import UnknownShapeWarning, UsageError
from tests.support import caffe_models as caffe
from tests.support.caffe_models import layer, source
from tests.support.costs import figures, reasons
from tests.support.graphs import read, read_quietly
from tests.support.layers import layers, op_counts, results, saved, shapes, weights
from tests.support.needs import manifest, shared


@pytest.mark.parametrize("entry", manifest("caffe"))
def test_the_corpus_agrees_with_its_manifest(entry):
    graph = read_quietly(shared(f"corpus/caffe/{entry['file']}"))
    assert op_counts(graph) == entry["ops"]["by_type"]
    if "parameters" in entry:
        assert figures(graph)["parameters"] == entry["parameters"]
    if "output_shapes" in entry:
        assert results(graph) == entry["output_shapes"]
        found = {name: shapes(node.outputs) for name, node in layers(graph).items()}
        assert found == entry["layer_output_shapes"]


def test_settings_give_the_shapes_that_caffe_stored():
    stored = layers(read_quietly(shared("corpus/caffe/mtcnn_det2.caffemodel")))
    for name, node in layers(read(shared("corpus/caffe/mtcnn_det2.prototxt"))).items():
        assert weights(node) == (weights(stored[name]) if name != "prob1" else [])


IMAGE, ROIS = (2, 4, 7, 7), (6, 5)
# Type, settings, inputs, outputs, weights.
RULES = [
    ("Convolution", "num_output: 6 group: 2 kernel_h: 1 kernel_w: 3 pad_w: 1 stride: 2", [IMAGE], [(2, 6, 4, 4)], [(6, 2, 1, 3), (6,)]),
    ("Convolution", "num_output: 1 kernel_size: 3 dilation: 2 bias_term: false", [(1, 2, 5, 6, 7)], [(1, 1, 1, 2, 3)], [(1, 2, 3, 3, 3)]),
    ("Deconvolution", "num_output: 6 group: 2 kernel_size: 4 stride: 2 pad: 1", [IMAGE], [(2, 6, 14, 14)], [(4, 3, 4, 4), (6,)]),
    ("ConvolutionDepthwise", "num_output: 4 kernel_size: 3", [IMAGE], [(2, 4, 5, 5)], [(4, 1, 3, 3), (4,)]),
    ("InnerProduct", "num_output: 3 axis: 2 transpose: true", [IMAGE], [(2, 4, 3)], [(49, 3), (3,)]),
    ("Pooling", "kernel_size: 2 stride: 2", [IMAGE], [(2, 4, 4, 4)], []),
    ("Pooling", "kernel_size: 2 stride: 2 pad: 1", [IMAGE], [(2, 4, 4, 4)], []),
    ("Pooling", "kernel_size: 2 stride: 2 round_mode: FLOOR", [IMAGE], [(2, 4, 3, 3)], []),
    ("Pooling", "kernel_size: 2 stride: 2 ceil_mode: false", [IMAGE], [(2, 4, 3, 3)], []),
    ("Pooling", "global_pooling: true", [IMAGE], [(2, 4, 1, 1)], []),
    ("Scale", "axis: 0 bias_term: true", [IMAGE, (2, 4)], [IMAGE], [(2, 4)]),
    ("Scale", "axis: -2 num_axes: -1", [IMAGE], [IMAGE], [(7, 7)]),
    ("BatchNorm", "", [IMAGE], [IMAGE], [(4,), (4,), (1,)]),
    ("Normalize", "channel_shared: false", [IMAGE], [IMAGE], [(4,)]),
    ("Embed", "num_output: 3 input_dim: 9", [(5,)], [(5, 3)], [(9, 3), (3,)]),
    ("LSTM", "num_output: 3", [(5, 2, 4), (5, 2)], [(5, 2, 3)], [(12, 4), (12,), (12, 3)]),
    ("Reshape", "shape { dim: [2, -1, 0] } axis: 1 num_axes: 2", [IMAGE], [(2, 2, 2, 7, 7)], []),
    ("Slice", "axis: 2 slice_point: [1, 3]", [IMAGE], [(2, 4, 1, 7), (2, 4, 2, 7), (2, 4, 4, 7)], []),
    ("Crop", "", [IMAGE, (1, 1, 3, 5)], [(2, 4, 3, 5)], []),
    ("Permute", "order: [0, 3]", [IMAGE], [(2, 7, 4, 7)], []),
    ("Tile", "tiles: 2", [IMAGE], [(2, 8, 7, 7)], []),
    ("ArgMax", "axis: 1", [IMAGE], [(2, 1, 7, 7)], []),
    ("SPP", "pyramid_height: 3", [IMAGE], [(2, 84)], []),
    ("PriorBox", "min_size: 3 max_size: 5 aspect_ratio: [2, 3]", [IMAGE, IMAGE], [(1, 2, 49 * 6 * 4)], []),
    ("ROIPooling", "pooled_h: 2 pooled_w: 3", [IMAGE, ROIS], [(6, 4, 2, 3)], []),
    ("Interp", "zoom_factor: 8", [IMAGE], [(2, 4, 49, 49)], []),
    ("Upsample", "scale: 2 pad_out_h: true", [IMAGE, IMAGE], [(2, 4, 13, 14)], []),
    ("Convolution", "num_output: 5 kernel_size: 2 stride: 2", [(3, 2, 9)] * 2, [(3, 5, 4)] * 2, [(5, 2, 2), (5,)]),
    ("Im2col", "kernel_size: 3 pad: 1 pad: 0 axis: 0", [(2, 6, 5)], [(18, 6, 3)], []),
    ("MVN", "", [(5, 4, 3)], [(5, 4, 3, 1)], []),
    ("Accuracy", "", [(6, 9), (6,)], [(), (9,)], []),
]  # fmt: skip
BLOCKS = {
    "Deconvolution": "convolution",
    "ConvolutionDepthwise": "convolution",
    "Im2col": "convolution",
    "InnerProduct": "inner_product",
    "BatchNorm": "batch_norm",
    "Normalize": "norm",
    "LSTM": "recurrent",
    "PriorBox": "prior_box",
    "ROIPooling": "roi_pooling",
}


@pytest.mark.parametrize(("type", "settings", "inputs", "outputs", "stored"), RULES)
def test_a_layer_has_its_shapes(tmp_path, type, settings, inputs, outputs, stored):
    text = "".join(source(f"x{at}", *shape) for at, shape in enumerate(inputs))
    bottoms, tops = (
        " ".join(f"{c}{at}" for at in range(len(n))) for c, n in (("x", inputs), ("y", outputs))
    )
    text += layer(
        type, "it", bottoms, f"{BLOCKS.get(type, type.lower())}_param {{ {settings} }}", tops
    )
    node = layers(read(saved(tmp_path, text)))["it"]
    assert ([value.shape for value in node.outputs], weights(node)) == (outputs, stored)


def test_layers_that_work_in_place_form_a_chain(tmp_path):
    found = layers(read(saved(tmp_path, caffe.FORKS)))
    chain = [found[name] for name in ("a/größe", "a/bn", "a/scale", "pool")]
    assert [node.inputs[0].producer for node in chain[1:]] == chain[:-1]
    assert {value.producer.scope for value in found["a/bn"].inputs[1:]} == {("a", "bn")}
    assert found["a/bn"].attrs == {"eps": 0.001}


@pytest.mark.parametrize(("phase", "batch", "ends"), [("train", 8, 1), ("TEST", 4, 2)])
def test_a_phase_has_its_own_layers(tmp_path, phase, batch, ends):
    graph = read(saved(tmp_path, caffe.TRAINING), phase=phase)
    assert shapes(layers(graph)["one"].outputs) == [[batch, 2]]
    assert (op_counts(graph)["MemoryData"], len(graph.outputs)) == (1, ends)


def test_both_phases_feed_a_layer_and_shared_weights_count_once(tmp_path):
    graph = read(saved(tmp_path, caffe.TRAINING))
    assert [each.attrs.get("phase") for each in layers(graph)["one"].producers()] == [
        "TEST",
        None,
        None,
        "TRAIN",
    ]
    assert list(results(graph)) == ["loss", "accuracy"]
    total = figures(graph)
    assert (total["parameters"], total["frozen"]) == (6 + 2 + 2, 2 + 2)
    with pytest.raises(UsageError, match="Use train, test or all"):
        read(saved(tmp_path, caffe.TRAINING), phase="deploy")


def test_a_data_layer_takes_its_sizes_from_the_user(tmp_path):
    path = saved(
        tmp_path,
        caffe.ONE_NETWORK.replace(source("x", 1, 3, 8, 8), layer("Data", "db", "", tops="x")),
    )
    with pytest.warns(UnknownShapeWarning, match="--input x="):
        read(path)
    assert results(read(path, {"x": (7, 3, 8, 8)})) == {"dense": [7, 5]}


def test_old_weights_lose_the_axes_that_pad_them(tmp_path):
    found = layers(read(saved(tmp_path, caffe.net(caffe.OLD).SerializeToString())))
    assert [weights(node) for node in found.values()] == [[(1, 1, 3, 3), (1,)], [(3, 4), (3,)]]
    assert found["fc"].op == "INNER_PRODUCT"


def test_rounding_in_a_binary_file_is_doubted(tmp_path):
    net = caffe.net(caffe.ONE_NETWORK.replace("pool: MAX", "round_mode: CEIL"))
    with pytest.warns(UnknownShapeWarning, match="opposite ways"):
        read(saved(tmp_path, net.SerializeToString()))


def test_an_unknown_layer_leaves_its_figures_open(tmp_path):
    path = saved(
        tmp_path, source("x", 1, 2) + layer("Own", "it", "x", "own_param { a: B c { d: [1] } }")
    )
    assert reasons(figures(path), "parameters") == ["the weights of Own are unknown"]


def test_a_cut_takes_a_layer_by_its_name(tmp_path):
    part = exporter.subgraph(saved(tmp_path, caffe.ONE_NETWORK), feeds="conv", fetches="dense")
    assert op_counts(part) == {"ReLU": 1, "Pooling": 1, "InnerProduct": 1}


def test_a_convolution_of_two_blobs_costs_twice_and_has_one_weight(tmp_path):
    settings = "convolution_param { num_output: 5 kernel_size: 2 stride: 2 bias_term: false }"
    text = (
        source("a", 1, 2, 8)
        + source("b", 1, 2, 8)
        + layer("Convolution", "it", "a b", settings, "c d")
    )
    found = figures(saved(tmp_path, text))
    assert (found["parameters"], found["macs"]) == (20, 2 * 4 * 20)


def test_a_comment_may_be_in_any_encoding(tmp_path):
    text = f"# Größe\n{caffe.ONE_NETWORK}"
    assert figures(saved(tmp_path, text.encode("cp1252"))) == figures(saved(tmp_path, text))
