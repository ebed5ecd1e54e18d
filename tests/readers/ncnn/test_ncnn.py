# ruff: noqa: E501
import pytest

import exporter
from exporter.errors import DamagedModelError, IncompleteGraphWarning, UnsupportedModelError
from tests.support import ncnn_models as ncnn
from tests.support.costs import figures
from tests.support.graphs import read, read_quietly
from tests.support.layers import layers, op_counts, results, saved, shapes
from tests.support.needs import manifest, shared


@pytest.mark.parametrize("entry", manifest("ncnn"))
def test_the_corpus_agrees_with_its_manifest(entry):
    graph = read_quietly(shared(f"corpus/ncnn/{entry['file']}"), entry.get("input_shapes"))
    assert op_counts(graph) == entry["ops"]["by_type"]
    if "output_shapes" in entry:
        assert results(graph) == entry["output_shapes"]
        found = {v.name: list(v.shape) for node in layers(graph).values() for v in node.outputs}
        assert found == entry["layer_output_shapes"]


def test_a_decoder_with_a_cache_has_the_figures_of_its_architecture():
    inputs = {"in0": (5, 2048), "in1": (5, 12), "in2": (5, 32), "in3": (5, 32)}
    inputs |= {f"cache_{x}{n}": (32, 7, 64) for x in "kv" for n in range(16)}
    graph = read(shared("corpus/ncnn/llama3.2_1b_decoder.ncnn.param"), inputs)
    matrices = 16 * 2048 * (2 * 2048 + 2 * 512 + 3 * 8192)
    found = figures(graph)
    assert found["parameters"] == matrices + 33 * 2048
    assert found["macs"] == 5 * matrices + 16 * 2 * 5 * 12 * 2048
    assert results(graph)["out_cache_k0"] == [32, 12, 64]


IMAGE, ROWS = (4, 7, 9), (5, 6)
# Type, settings, inputs, outputs, parameters, MACs. The shapes are those that ncnn itself gives.
RULES = [
    ("Convolution", "0=2 1=3 11=1 3=2 4=1 14=0 5=1 6=24", [IMAGE], [(2, 4, 5)], 26, 40 * 12),
    ("Convolution", "0=2 1=3 2=2 3=2 4=-233 6=72", [IMAGE], [(2, 4, 5)], 72, 40 * 36),
    ("Convolution", "0=2 1=1 6=12", [(6,)], [(2,)], 12, 12),
    ("Convolution", "19=1", [IMAGE, (2, 4, 3, 3)], [(2, 5, 7)], 0, 70 * 36),
    ("Convolution1D", "0=2 1=3 4=1 15=0 6=30", [ROWS], [(2, 5)], 30, 150),
    ("Convolution3D", "0=2 1=3 21=1 6=36", [(2, *IMAGE)], [(2, 4, 5, 7)], 36, 280 * 18),
    ("ConvolutionDepthWise", "0=8 1=3 6=72 7=4", [IMAGE], [(8, 5, 7)], 72, 280 * 9),
    ("Deconvolution", "0=2 1=3 3=2 4=1 18=1 6=72", [IMAGE], [(2, 14, 18)], 72, 63 * 72),
    ("Deconvolution", "0=2 1=3 3=2 4=-233 20=18 21=14 6=72", [IMAGE], [(2, 14, 18)], 72, 63 * 72),
    ("DeconvolutionDepthWise", "0=6 1=2 3=2 6=48 7=2", [IMAGE], [(6, 14, 18)], 48, 63 * 48),
    ("InnerProduct", "0=2 1=1 2=12", [ROWS], [(5, 2)], 14, 60),
    ("InnerProduct", "0=2 2=60", [ROWS], [(2,)], 60, 60),
    ("Gemm", "2=1 5=1 6=1 8=3 9=5 10=4 11=1", [ROWS], [(6, 1, 3)], 18, 90),
    ("Gemm", "3=1 4=1 7=2 9=6 14=1", [ROWS], [(5, 2)], 12, 60),
    ("MatMul", "0=1", [IMAGE, (4, 2, 9)], [(4, 7, 2)], 0, 56 * 9),
    ("Einsum", "-23300=9,105,107,44,107,106,45,62,105,106", [ROWS, (6, 2)], [(5, 2)], 0, 60),
    ("MultiHeadAttention", "0=6 1=2 2=36 3=4 4=4", [ROWS, (3, 4)], [ROWS], 144, 360 + 144 + 180),
    ("LSTM", "0=2 1=144 2=2 3=3", [ROWS], [(5, 4)], 228, 5 * 204),
    ("GRU", "0=2 1=36", [ROWS], [(5, 2)], 56, 5 * 48),
    ("Embed", "0=3 1=9 3=27", [(5,)], [(5, 3)], 27, 0),
    ("BatchNorm", "0=4", [IMAGE], [IMAGE], 8, 0),
    ("Scale", "0=-233", [IMAGE, (4,)], [IMAGE], 0, 0),
    ("Pooling", "1=2 2=2", [IMAGE], [(4, 4, 5)], 0, 0),
    ("Pooling", "1=2 2=2 3=1", [IMAGE], [(4, 5, 6)], 0, 0),
    ("Pooling", "1=2 2=2 3=1 13=0 5=1", [IMAGE], [(4, 3, 5)], 0, 0),
    ("Pooling", "1=3 2=2 5=2", [IMAGE], [(4, 4, 5)], 0, 0),
    ("Pooling", "7=1 8=2 18=-233", [IMAGE], [(4, 7, 2)], 0, 0),
    ("Pooling1D", "4=1", [ROWS], [(5,)], 0, 0),
    ("BinaryOp", "0=2", [(4,), IMAGE], [IMAGE], 0, 0),
    ("BinaryOp", "0=2", [IMAGE, (9,)], [IMAGE], 0, 0),
    ("BinaryOp", "0=2", [(4, 1, 9), (4, 7)], [IMAGE], 0, 0),
    ("Reshape", "0=0 1=-1", [IMAGE], [(28, 9)], 0, 0),
    ("Reshape", "0=3 1=3 11=7 2=-1", [IMAGE], [(4, 7, 3, 3)], 0, 0),
    ("Reshape", '6="-1,*(0h,2),/(1w,3)"', [IMAGE, ROWS], [(2, 14, 9)], 0, 0),
    ("Permute", "0=3", [IMAGE], [(7, 9, 4)], 0, 0),
    ("Permute", "0=15", [(2, *IMAGE)], [(7, 4, 9, 2)], 0, 0),
    ("Slice", "-23300=3,2,-233,-233 1=2", [IMAGE], [(4, 7, 2), (4, 7, 3), (4, 7, 4)], 0, 0),
    ("Slice", "-23302=2,1,-2 1=1", [IMAGE], [(4, 1, 9), (4, 4, 9), (4, 2, 9)], 0, 0),
    ("Crop", "0=1 1=2 3=4 4=-233 5=-233 7=1", [IMAGE], [(4, 4, 4)], 0, 0),
    ("Crop", "9=1,2 10=-1,2147483647 11=0,-1", [IMAGE], [(2, 7, 7)], 0, 0),
    ("Crop", "", [IMAGE, (3, 2)], [(4, 3, 2)], 0, 0),
    ("Interp", "0=1 1=2.0 2=1.5", [IMAGE], [(4, 14, 13)], 0, 0),
    ("Interp", "0=1 3=2 4=3", [(4,)], [(4, 2, 3)], 0, 0),
    ("Interp", '0=2 9="1w,+(1h,1)"', [IMAGE, ROWS], [(4, 6, 6)], 0, 0),
    ("Padding", "0=1 3=2 7=1", [IMAGE], [(5, 8, 11)], 0, 0),
    ("Tile", "0=1 1=2", [IMAGE], [(4, 14, 9)], 0, 0),
    ("ExpandDims", "-23303=1,-1", [ROWS], [(5, 6, 1)], 0, 0),
    ("Squeeze", "1=1 2=1", [(4, 1, 3)], [(4, 3)], 0, 0),
    ("Reduction", "0=3 1=0 -23303=1,1 5=1", [IMAGE], [(4, 9)], 0, 0),
    ("Reduction", "", [IMAGE], [(1,)], 0, 0),
    ("PixelShuffle", "0=2", [IMAGE], [(1, 14, 18)], 0, 0),
    ("Unfold", "1=3 3=2", [IMAGE], [(36, 12)], 0, 0),
    ("GridSample", "", [IMAGE, (3, 5, 2)], [(4, 3, 5)], 0, 0),
    ("PriorBox", "-23300=1,3.0 -23301=1,5.0 -23302=1,2.0 9=-233 10=-233", [IMAGE, IMAGE], [(2, 63 * 16)], 0, 0),
    ("Crop", '19="2" 20="-(0w,1)" 21="-1"', [ROWS], [(5, 3)], 0, 0),
    ("Deconvolution", "0=2 1=3 28=1", [IMAGE, (4, 2, 3, 3)], [(2, 9, 11)], 0, 63 * 72),
    ("MatMul", "", [(6,), (6,)], [(1,)], 0, 6),
    ("PSROIPooling", "3=3", [(147, 5, 5), (4,)], [(3, 7, 7)], 0, 0),
]  # fmt: skip


@pytest.mark.parametrize(("type", "settings", "inputs", "outputs", "parameters", "macs"), RULES)
def test_a_layer_has_its_figures(tmp_path, type, settings, inputs, outputs, parameters, macs):
    graph = read(saved(tmp_path, ncnn.single(type, settings, inputs, len(outputs))))
    assert [value.shape for value in layers(graph)["it"].outputs] == outputs
    found = figures(graph)
    assert (found["parameters"], found["macs"], found["left_out"]) == (parameters, macs, [])


def test_settings_have_names_and_int8_layers_have_dtypes(tmp_path):
    found = layers(read(saved(tmp_path, ncnn.as_text(ncnn.BRANCHES))))
    first, second, total = (found[f"block/{name}"] for name in ("größe", "mix", "sum"))
    assert first.attrs.items() >= {"group": 4, "activation_type": "ReLU"}.items()
    assert [value.dtype for value in (*second.inputs, *second.outputs)] == [
        "int8",
        "int8",
        "float32",
        "float32",
    ]
    assert (total.attrs, total.inputs[1]) == ({"op_type": "ADD"}, first.inputs[0])


def test_a_hint_gives_the_shape_after_an_unknown_layer(tmp_path):
    lines = [ncnn.source("x", 2), ncnn.layer("Own", "it", "x", "-23330=4,3,5,6,7 2=1.5")]
    node = layers(read(saved(tmp_path, ncnn.as_text(lines))))["it"]
    assert (shapes(node.outputs), node.attrs) == ([[7, 6, 5]], {"param_2": 1.5})


def test_a_file_of_pnnx_has_its_modules_as_scopes(tmp_path):
    graph = read(saved(tmp_path, ncnn.as_text(ncnn.PNNX)))
    conv, relu = layers(graph).values()
    assert (conv.scope, relu.scope, conv.attrs["kernel_size"]) == (("stem", "0"), (), (3, 3))
    assert (figures(graph)["parameters"], figures(graph)["macs"]) == (112, 144 * 27)


def test_a_header_that_disagrees_is_reported(tmp_path):
    text = ncnn.as_text(ncnn.ONE_NETWORK).replace(b"\n5 5\n", b"\n4 5\n")
    with pytest.warns(IncompleteGraphWarning, match="5 layers, but its header says 4"):
        assert "dense" in layers(read(saved(tmp_path, text)))


def test_bad_files_are_named(tmp_path):
    with pytest.raises(DamagedModelError, match="'conv' reads 'x', which none writes"):
        read(saved(tmp_path, ncnn.as_text(ncnn.ONE_NETWORK[1:])))
    with pytest.raises(UnsupportedModelError, match="ncnn2mem"):
        read(saved(tmp_path, (7767517).to_bytes(12, "little")))


def test_weights_in_blocks_of_four_bits_take_half_a_byte(tmp_path):
    found = figures(saved(tmp_path, ncnn.single("Gemm", "3=1 5=1 8=6 9=32 18=400", [(2, 32)])))
    assert (found["parameters"], found["weight_bytes"]) == (6 * 32, 6 * 16)


@pytest.mark.parametrize(
    ("type", "settings", "name"), [("BinaryOp", "0=12 1=1", "FMOD"), ("UnaryOp", "0=20", "SIGN")]
)
def test_newer_functions_have_their_names(tmp_path, type, settings, name):
    graph = read(saved(tmp_path, ncnn.single(type, settings, [ROWS])))
    assert layers(graph)["it"].attrs["op_type"] == name


@pytest.mark.parametrize(("type", "gates"), [("nn.LSTM", 4), ("nn.GRU", 3), ("nn.RNN", 1)])
def test_a_recurrent_layer_of_pnnx_meets_its_matrices_in_each_step(tmp_path, type, gates):
    rows, x, y = 5 * gates, "#0=(7,2,3)f32", "#1=(7,2,5)f32"
    stored = f"@bias_ih_l0=({rows})f32 @weight_hh_l0=({rows},5)f32 @weight_ih_l0=({rows},3)f32"
    lines = [
        ncnn.layer("pnnx.Input", "in", "", x, "0"),
        ncnn.layer(type, "rnn", "0", f"hidden_size=5 num_layers=1 {stored} {x} {y}", "1"),
        ncnn.layer("pnnx.Output", "out", "1", tops=""),
    ]
    assert figures(saved(tmp_path, ncnn.as_text(lines)))["macs"] == 7 * 2 * rows * (3 + 5)


def test_a_summary_says_that_the_width_of_weights_is_unknown(tmp_path):
    path = tmp_path / "model.param"
    path.write_text("7767517\n2 2\nInput x 0 1 a 0=4\nInnerProduct fc 1 1 a b 0=2 2=8\n")
    assert "Weight bytes are an upper bound" in str(exporter.summary(path))
