from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import exporter
from tests.support.costs import figures, macs, reasons
from tests.support.needs import require
from tests.support.onnx_models import LAYERS, has_onnx, parse, value, wrong_values

# The inputs, the op, and the count by reasoning.
OPS = [
    ("float[5,2] a, float[3,5] b", "y = Gemm <transA=1, transB=1> (a, b)", 2 * 5 * 3),
    ("float[4,1,2,5] a, float[6,5,3] b", "y = MatMul (a, b)", 4 * 6 * 2 * 5 * 3),
    ("float[4,2,5] a, float[5] b", "y = MatMul (a, b)", 4 * 2 * 5),
    ("uint8[2,5] a, uint8[5,3] b", "y = MatMulInteger (a, b)", 2 * 5 * 3),
    ("float[1,6,9] a, float[4,3,2] b", "y = Conv <group=2> (a, b)", 4 * 8 * 3 * 2),
    ("float[1,6,9] a, float[6,2,3] b", "y = ConvTranspose <strides=[2]> (a, b)", 6 * 9 * 2 * 3),
    ("float[2,3] a, float[5,3] b", 'y = Einsum <equation="ij,kj->ik"> (a, b)', 2 * 3 * 5),
    (
        "float[7,2,3] a, float[2,20,3] w, float[2,20,5] r",
        'y = LSTM <hidden_size=5, direction="bidirectional"> (a, w, r)',
        7 * 2 * 2 * 20 * (3 + 5),
    ),
    pytest.param(
        "float[2,4,3,8] q, float[2,2,5,8] k, float[2,2,5,6] v, float[2,2,9,8] a, float[2,2,9,6] b",
        'y, k2, v2 = Attention (q, k, v, "", a, b)',
        2 * 4 * 3 * 14 * (8 + 6),
        marks=pytest.mark.skipif(not has_onnx("1.18"), reason="Attention is newer"),
    ),
    (
        "float[2,5,8] a, float[8,24] w, float[24] b",
        "y = com.microsoft.Attention <num_heads=2> (a, w, b)",
        2 * 5 * 8 * 24 + 2 * 2 * 5 * 5 * 8,
    ),
    (
        "float[2,32] a, uint8[3,1,16] b, float[3] s",
        "y = com.microsoft.MatMulNBits <K=32, N=3, bits=4, block_size=32> (a, b, s)",
        2 * 32 * 3,
    ),
    (
        "float[5,2] a, float[5,3] b",
        "y = com.microsoft.FusedMatMul <transA=1> (a, b)",
        2 * 5 * 3,
    ),
]


@pytest.mark.parametrize(("inputs", "op", "expected"), OPS)
def test_ops(inputs, op, expected):
    assert macs(parse(f"net ({inputs}) => (y) {{ {op} }}", opset=23)) == expected


def layered():
    model = parse("""net (float[batch, 3, 8, 8] x) => (y) {
        c = Conv (x, kernel)
        n = BatchNormalization (c, scale, shift, mean, var)
        f = Flatten (n)
        picked = Gather <axis = 1> (f, table)
        y = MatMul (picked, head)
    }""")
    shapes = {"kernel": (4, 3, 3, 3), "head": (40, 5)}
    shapes |= dict.fromkeys(("scale", "shift", "mean", "var"), (4,))
    random = np.random.default_rng(0)
    arrays = {name: random.random(shape, "float32") for name, shape in shapes.items()}
    arrays["table"] = np.arange(40)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    return model


LAYERED_MACS = 4 * 6 * 6 * 27 + 40 * 5


def test_statistics_and_tables_are_buffers():
    found = figures(layered())
    assert (found["parameters"], found["buffers"]) == (108 + 8 + 200, 8 + 40)
    assert found["macs"] == LAYERED_MACS


def test_the_first_state_of_a_recurrence_is_no_parameter():
    model = parse('net (float[7, 1, 3] x) => (y) { y = GRU <hidden_size=2> (x, w, r, "", "", h) }')
    for name, shape in {"w": (1, 6, 3), "r": (1, 6, 2), "h": (1, 1, 2)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(shape, "f"), name))
    assert figures(model)["parameters"] == 18 + 12


def examples():
    batches = iter([{"x": np.ones((1, 3, 8, 8), "float32")}])
    return SimpleNamespace(get_next=lambda: next(batches, None))


def test_quantising_changes_the_bytes_but_not_the_work(tmp_path):
    quantization = require("onnxruntime.quantization")
    model = layered()
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["batch", 5]))
    onnx.save(model, tmp_path / "float.onnx")

    quantization.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "dynamic.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        tmp_path / "static.onnx",
        examples(),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
    )
    for name in ("dynamic.onnx", "static.onnx"):
        found = figures(tmp_path / name, dims={"batch": 2})
        assert (found["macs"], found["weight_bytes"]) == (2 * LAYERED_MACS, 108 + 200 + 8 * 4)
        assert not reasons(found)


@pytest.mark.parametrize("form", ["dynamic", "QOperator", "QDQ"])
def test_scales_for_each_channel_are_not_parameters(tmp_path, form):
    quantization = require("onnxruntime.quantization")
    model = layered()
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["batch", 5]))
    paths = tmp_path / "float.onnx", tmp_path / "small.onnx"
    onnx.save(model, paths[0])
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, per_channel=True)
    else:
        quantization.quantize_static(
            *paths, examples(), quantization.QuantFormat[form], per_channel=True
        )
    assert figures(paths[1])["parameters"] == 108 + 8 + 200


@pytest.mark.parametrize(
    ("call", "stored", "values", "shape"),
    [
        ("MatMulNBits <K=40, N=3, bits=4, block_size=32> (x, w, s, z)", (3, 2, 16), 120, (2, 3)),
        ("MatMulBnb4 <K=40, N=3, block_size=32, quant_type=1> (x, w, s)", (60,), 120, (2, 3)),
        ("GatherBlockQuantized <bits=4, block_size=16> (w, i, s, z)", (3, 16), 96, (7, 32)),
    ],
)
def test_packed_weights_count_their_learned_values(call, stored, values, shape):
    model = parse(f"net (float[2, 40] x, int64[7] i) => (y) {{ y = com.microsoft.{call} }}")
    arrays = {"w": np.ones(stored, "uint8"), "s": np.ones((3, 2), "f"), "z": np.ones(3, "uint8")}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name)
        for name, array in arrays.items()
        if name in model.graph.node[0].input
    )
    found = figures(model)
    assert (found["parameters"], found["weight_bytes"]) == (values, np.prod(stored))
    assert value(exporter.read(model), "y").shape == shape


def test_a_cnn_is_counted_for_any_image_size():
    model = parse("""net (float[n, 3, height, width] x, float[8, 3, 3, 3] a, float[4, 8, 1, 1] b)
        => (y) <float[4] twice = {1, 1, 2, 2}> {
        c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, a)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        r = Resize (p, "", twice)
        y = Conv (r, b) }""")
    assert macs(model, dims={"height": 65, "width": 48}) == 33 * 24 * 8 * 27 + 32 * 24 * 4 * 8


@pytest.mark.parametrize("operands", ["q, k, k", 'packed, "", ""'])
def test_group_query_attention_over_a_cache(operands):
    model = parse(f"""net (float[1, seq, 32] q, float[1, seq, 16] k, float[1, seq, 64] packed,
        float[1, 2, past, 8] cache, int64[1, "past + seq"] mask, int32[1] last) => (y)
        <int64 one = {{1}}> {{
        shape = Shape (mask) length = Gather (shape, one) total = Cast <to = 6> (length)
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
            ({operands}, cache, cache, last, total) }}""")
    assert macs(model, dims={"seq": 1, "past": 5}) == 2 * 4 * 8 * 6
    graph = exporter.read(model)
    assert value(graph, "keys").shape == (1, 2, "past + seq", 8)
    pytest.importorskip("onnxruntime", minversion="1.20")  # An older one may not run it on a CPU.
    shapes = {"q": (1, 1, 32), "k": (1, 1, 16), "packed": (1, 1, 64), "cache": (1, 2, 5, 8)}
    feeds = {name: np.ones(shape, "f") for name, shape in shapes.items()}
    feeds |= {"mask": np.ones((1, 6), "int64"), "last": np.int32([5])}
    assert wrong_values(graph, model, feeds, seq=1, past=5) == []


def test_weights_in_constant_nodes_count():
    model = parse("""net (float[1, 2] x) => (y) {
        w = Constant <value = float[2, 2] {1, 2, 3, 4}> ()
        half = Constant <value = float {0.5}> ()
        p = MatMul (x, w)
        y = Mul (p, half)
    }""")
    assert exporter.summary(model).parameters == 4


def loop(condition, next_condition):
    return parse(f"""net (float[2, 4] x, float[4, 4] w, bool c) => (y)
        <int64 count = {{6}}, bool yes = {{1}}> {{
        y = Loop (count, {condition}, x) <
            body = step (int64 i, bool go, float[2, 4] h) => (bool on, float[2, 4] g) {{
                on = {next_condition}
                g = MatMul (h, w)
            }}
        >
    }}""")


def test_a_loop_multiplies_its_body_unless_it_may_stop_early():
    assert macs(loop("yes", "Identity (go)")) == 6 * 32
    for model in (loop("c", "Identity (go)"), loop("yes", "And (go, c)"), parse(LAYERS)):
        assert "trip count is unknown" in reasons(figures(model))[0]


def test_a_scan_runs_once_for_each_slice():
    model = parse("""net (float[2, 4] h0, float[2, steps, 3] xs, float[3, 4] w) => (y) {
        y = Scan <num_scan_inputs = 1, scan_input_axes = [1],
            body = step (float[2, 4] h, float[2, 3] x) => (float[2, 4] g) { g = Gemm (x, w, h) }
        > (h0, xs)
    }""")
    assert macs(model, dims={"steps": 9}) == 9 * 2 * 3 * 4
    assert "--dim steps=N" in reasons(figures(model))[0]


def test_a_vendors_op_is_not_taken_for_the_standard_one():
    model = parse("net (float[2, 2] a) => (float[2, 2] y) { y = custom.MatMul (a, a) }")
    found = figures(model)
    assert (found["macs"], len(reasons(found))) == (0, 1)


def test_a_dynamically_quantised_lstm_multiplies_in_eight_bits(tmp_path):
    model = parse("g (float[7,2,3] x) => (float[7,1,2,5] y) { y = LSTM <hidden_size=5> (x, w, r) }")
    for name, width in (("w", 3), ("r", 5)):
        array = np.linspace(-1, 1, 20 * width, dtype="float32").reshape(1, 20, width)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, tmp_path / "a.onnx")
    require("onnxruntime.quantization").quantize_dynamic(tmp_path / "a.onnx", tmp_path / "b.onnx")
    assert figures(tmp_path / "b.onnx")["macs_by_dtype"] == {"int8": 7 * 2 * 20 * (3 + 5)}


@pytest.mark.parametrize(("name", "is_in_doubt"), [("table", True), ("norm_weight", False)])
def test_a_summary_says_if_a_parameter_may_be_a_fixed_table(name, is_in_doubt):
    stored = f"float[2] {name} = {{0.3, 0.7}}"
    found = figures(parse(f"g (float[3,2] x) => (y) <{stored}> {{ y = Mul (x, {name}) }}"))
    assert found["parameters"] == 2
    assert any("does not say which" in each for each in found["notes"]) == is_in_doubt
