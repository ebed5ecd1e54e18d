"""Symbols, shape arithmetic and declared types."""

import numpy as np
import onnx
import pytest

from exporter.ir import NodeKind
from tests.support.graphs import read
from tests.support.needs import hub_file, require
from tests.support.onnx_models import parse, value, wrong_values

ARITHMETIC = """
g (float[batch, seq, 12] x, float[1, 8, 12] table) => (y) <
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1},
    int64[1] four = {4}, int64[3] ones = {1, 1, 1}, int64 start = {0}, int64 step = {1}
> {
    shape = Shape (x)
    b = Gather (shape, zero)
    s = Slice (shape, one, two)
    heads = Concat <axis = 0> (b, s, rest, four)
    split = Reshape (x, heads)
    rows = Mul (b, s)
    flat_shape = Concat <axis = 0> (rows, rest)
    flat = Reshape (split, flat_shape)
    back_shape = Concat <axis = 0> (rest, s, four)
    back = Reshape (flat, back_shape)
    wanted = Concat <axis = 0> (b, rest, rest)
    rests = Neg (ones)
    is_kept = Equal (wanted, rests)
    target = Where (is_kept, ones, wanted)
    expanded = Expand (table, target)
    positions = Slice (table, zero, s, one)
    length = Squeeze (s)
    indices = Range (start, length, step)
    y = Add (x, positions)
}"""


def test_symbols_are_followed_through_shape_arithmetic():
    model = parse(ARITHMETIC)
    graph = read(model)
    expected = {
        "split": ("batch", "seq", 3, 4),
        "flat": ("batch*seq", 12),
        "back": ("3*batch", "seq", 4),
        "expanded": ("batch", 8, 12),
        "positions": (1, "min(seq, 8)", 12),
        "indices": ("seq",),
        "y": ("batch", "seq", 12),
    }
    assert {name: value(graph, name).shape for name in expected} == expected
    feeds = {"x": np.ones((2, 5, 12), "f"), "table": np.ones((1, 8, 12), "f")}
    assert wrong_values(graph, model, feeds, batch=2, seq=5) == []


@pytest.mark.parametrize("symbol", ["unk__12", "?", "None", "-1", "Addy_dim_0"])
def test_a_generated_symbol_is_unknown_but_still_cancels(symbol):
    graph = read(parse(ARITHMETIC.replace("batch", f'"{symbol}"')))
    assert value(graph, "split").shape == (None, "seq", 3, 4)


def test_two_unknown_sizes_are_not_taken_for_equal():
    graph = read(
        parse("""g (float[?] a, float[?] b) => (y) <int64[1] rest = {-1}> {
            n = Shape (b) shape = Concat <axis = 0> (n, rest) y = Reshape (a, shape) }""")
    )
    assert value(graph, "y").shape == (None, None)


def test_sizes_computed_in_floats_round_as_the_runtime_does():
    model = parse("""g (float[10, 90] x) => (y) <float scale = {0.7}> {
        shape = Shape (x)
        real = Cast <to = 1> (shape)
        scaled = Mul (real, scale)
        whole = Floor (scaled)
        sizes = Cast <to = 7> (whole)
        y = Resize (x, , , sizes) }""")
    graph = read(model)
    assert None not in value(graph, "y").shape
    assert wrong_values(graph, model, {"x": np.ones((10, 90), "f")}) == []


@pytest.mark.parametrize("call", ["Slice (x, a, a, a)", "Pad (x, a)", "ReduceSum (x, a)"])
def test_the_rank_survives_settings_that_are_not_known(call):
    graph = read(parse(f"g (float[2, 3] x, int64[?] a) => (y) {{ y = {call} }}"))
    assert value(graph, "y").shape == (None, None)


def test_declared_types_fill_gaps():
    graph = read(
        parse("g (float[3] x) => (y) <int32[n, 7] h> { h = custom.Op (x) y = Transpose (h) }")
    )
    assert (value(graph, "y").dtype, value(graph, "y").shape) == ("int32", (7, "n"))


@pytest.mark.parametrize("batch", ["batch", "?", "8"])
def test_sizes_declared_for_another_batch_are_not_believed(batch):
    graph = read(
        parse(f"""g (float[{batch}, 3] x) => (float[1, 3] y) <float[1, 5] h> {{
            h = custom.Op (x)
            y = Relu (x) }}""")
    )
    assert value(graph, "y").shape == value(graph, "x").shape
    assert (value(graph, "h").dtype, value(graph, "h").shape) == ("float32", (None, None))


def test_dtypes_declared_before_a_conversion_are_not_believed():
    graph = read(
        parse("g (float16[3] x) => (float[3] y) <float[3] h> { h = custom.Op (x) y = Relu (x) }")
    )
    assert [value(graph, name).dtype for name in "hy"] == [None, "float16"]


def test_containers_have_a_dtype_but_no_shape():
    graph = read(
        parse("""g (float[2, 3] x, int64 i) => (y) {
            items = SequenceConstruct (x, x) y = SequenceAt (items, i) }""")
    )
    assert (value(graph, "items").dtype, value(graph, "items").shape) == ("sequence(float32)", None)
    assert value(graph, "y").shape == (2, 3)


def test_the_oldest_opsets_broadcast_to_the_first_operand():
    text = "g (float[2, 3, 4] x, float[3] b) => (y) { y = Add <broadcast = 1, axis = 1> (x, b) }"
    assert value(read(parse(text, opset=1)), "y").shape == (2, 3, 4)


def optimised(path, folder):
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    runtime.InferenceSession(path, options)
    return folder / "optimised.onnx"


@pytest.mark.parametrize("prepare", [lambda path, _: path, optimised], ids=["plain", "optimised"])
def test_every_shape_of_minilm_is_known_and_right(tmp_path, prepare):
    model = onnx.load(prepare(hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path))
    del model.graph.value_info[:]
    graph = read(model)
    values = [each for node in graph.nodes for each in node.outputs if each.name]
    assert [each for each in values if each.shape is None or None in each.shape] == []
    feeds = {node.name: np.ones((2, 5), "int64") for node in graph.inputs}
    assert wrong_values(graph, model, feeds, batch_size=2, sequence_length=5) == []
    weights = [node for node in graph.nodes if node.kind is NodeKind.PARAMETER]
    assert {node.scope[0] for node in weights} == {"embeddings", "encoder"}


@pytest.mark.parametrize(
    "call",
    [
        "FusedMatMul <transA = 1> (x, x)",
        "FusedMatMul <transBatchA = 1, transBatchB = 1, transB = 1> (x, x)",
        'FusedGemm <transB = 1, activation = "Relu"> (w, w)',
        "Attention <num_heads = 2> (x, w, wide)",
        "MultiHeadAttention <num_heads = 2> (x, x, x)",
        "SkipLayerNormalization (x, x, gain)",
        "BiasGelu (x, gain)",
        "DynamicQuantizeMatMul (x, packed, scale)",
        "QLinearAdd (packed, scale, zero, packed, scale, zero, scale, zero)",
    ],
)
def test_onnxruntimes_own_ops(call):
    shapes = {"x": (2, 5, 8), "w": (8, 24), "wide": (24,), "gain": (8,), "scale": ()}
    feeds = {name: np.ones(shape, "f") for name, shape in shapes.items()}
    feeds |= {"packed": np.ones((8, 3), "uint8"), "zero": np.zeros((), "uint8")}
    model = parse(f"g () => (y) {{ y = com.microsoft.{call} }}")
    for name, array in feeds.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
    graph = read(model)
    assert None not in value(graph, "y").shape
    assert wrong_values(graph, model, feeds) == []


def test_squeezing_a_size_that_may_be_one_leaves_the_rank_unknown():
    model = parse("g (float[1, n] x, float[1, 3] w) => (a, b) { a = Squeeze(x)  b = Squeeze(w) }")
    graph = read(model)
    assert (value(graph, "a").shape, value(graph, "b").shape) == (None, (3,))
