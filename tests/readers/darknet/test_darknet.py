# ruff: noqa: E501
import math

import pytest

from exporter.errors import DamagedModelError
from tests.support import darknet_models as darknet
from tests.support.costs import figures
from tests.support.darknet_models import as_text, net, section
from tests.support.graphs import read
from tests.support.layers import layers, op_counts, results, saved, shapes
from tests.support.needs import manifest, shared


@pytest.mark.parametrize("entry", manifest("darknet"))
def test_the_corpus_agrees_with_its_manifest(entry):
    graph = read(shared(f"corpus/darknet/{entry['file']}"))
    assert op_counts(graph) == entry["ops"]["by_type"]
    assert shapes(graph.inputs[0].outputs) == entry["input_shapes"]
    found = list(layers(graph).values())
    for name, shape in entry.get("layer_output_shapes", {}).items():
        assert shapes(found[int(name.rpartition("_")[2])].outputs) == [shape]
    if flattened := entry.get("output_shapes"):
        assert [*map(math.prod, results(graph).values())] == [*map(math.prod, flattened.values())]


def test_yolov3_has_its_published_figures():
    found = figures(shared("corpus/darknet/yolov3.cfg"))
    assert (found["parameters"], round(2 * found["macs"] / 1e7)) == (61_949_149, 6586)


# On an image of 4x6x8: the section, its output without the batch, its parameters and MACs.
RULES = [
    (section("conv", filters=6, size=3, groups=2, dilation=2, pad=1, batch_normalize=1), (6, 6, 8), 120, 288 * 18),
    (section("convolutional", filters=2, size=3, stride_x=2, padding=2), (2, 8, 5), 74, 80 * 36),
    (section("deconvolutional", filters=2, size=2, stride=2), (2, 12, 16), 34, 48 * 32),
    (section("local", filters=2, size=3, pad=1), (2, 6, 8), 48 * 74, 48 * 72),
    (section("connected", output=2, batch_normalize=1), (2,), 388, 384),
    (section("maxpool", size=5, stride=1), (4, 6, 8), 0, 0),
    (section("maxpool", size=3, stride=2, padding=0), (4, 2, 3), 0, 0),
    (section("maxpool", size=2, stride=2, antialiasing=1), (4, 3, 4), 0, 0),
    (section("maxpool", maxpool_depth=1, out_channels=2), (2, 6, 8), 0, 0),
    (section("avgpool"), (4, 1, 1), 0, 0),
    (section("reorg", stride=2), (16, 3, 4), 0, 0),
    (section("reorg3d", stride=2, reverse=1), (1, 12, 16), 0, 0),
    (section("upsample", stride=-2), (4, 3, 4), 0, 0),
    (section("crop", crop_height=3, crop_width=2), (4, 3, 2), 0, 0),
    (section("batchnorm"), (4, 6, 8), 8, 0),
    (section("implicit_add", filters=4), (4, 1, 1), 4, 0),
    (section("rnn", output=2, hidden=3), (2,), 591 + 8, 576 + 9 + 6),
    (section("gru", output=2), (2,), 3 * 388 + 12, 3 * 388),
    (section("lstm", output=2), (2,), 4 * 388 + 16, 4 * 388),
    (section("crnn", output=2, hidden=3, pad=1), (2, 6, 8), 9 * 27 + 8, 48 * 9 * 27),
    (section("conv_lstm", output=2, size=1, peephole=1), (2, 6, 8), 60 + 22, 48 * 60),
    (section("conv", filters=2, size=1, padding=1, dilation=3), (2, 8, 10), 10, 160 * 4),
    (section("conv", filters=2, size=3, dilation=2), (2, 4, 6), 74, 48 * 36),
    (section("local_avgpool", size=3, stride=2, padding=1, antialiasing=2), (4, 3, 4), 0, 0),
]  # fmt: skip


@pytest.mark.parametrize(("layer", "shape", "parameters", "macs"), RULES)
def test_a_layer_has_its_figures(tmp_path, layer, shape, parameters, macs):
    graph = read(saved(tmp_path, as_text([net(4, 6, 8), layer])))
    assert list(results(graph).values()) == [[1, *shape]]
    found = figures(graph)
    assert (found["parameters"], found["macs"], found["left_out"]) == (parameters, macs, [])


def test_indices_become_edges_and_each_head_is_a_result(tmp_path):
    graph = read(saved(tmp_path, as_text(darknet.DETECTOR)), (2, 3, 32, 32))
    found = list(layers(graph).values())
    sources = [[found.index(each) for each in found[at].producers()] for at in (3, 5, 8)]
    assert sources == [[2, 0], [3], [7, 5]]
    assert found[1].inputs[1:] == found[2].inputs[1:]
    assert results(graph) == {"yolo_4": [2, 12, 16, 16], "yolo_9": [2, 12, 16, 16]}


def test_spaces_and_comments_do_not_count(tmp_path):
    text = (
        "; note\r[net]\rinputs = 3\n[ connected ]\n Output = '2' # was 9\noutput=7\nmask = 1, 2,\n"
    )
    (node,) = layers(read(saved(tmp_path, text))).values()
    assert node.attrs == {"output": 2, "mask": (1, 2)}


@pytest.mark.parametrize("index", [1, -2, "a"])
def test_a_route_to_no_layer_is_named(tmp_path, index):
    text = as_text([net(1, 2, 2), section("dropout"), section("route", layers=index)])
    with pytest.raises(DamagedModelError, match="of layer 1 is not an earlier layer"):
        read(saved(tmp_path, text))


def test_a_comment_may_be_in_any_encoding(tmp_path):
    text = as_text(darknet.ONE_NETWORK)
    assert figures(saved(tmp_path, "# 网络\n".encode("gbk") + text)) == figures(
        saved(tmp_path, text)
    )
