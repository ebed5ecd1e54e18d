"""What we write holds no weights, no inputs and no absolute paths. Settings still show."""

import math
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef

import exporter
from exporter.ir import Category, GraphBuilder, Tensor
from exporter.ir.learned_numbers import without_learned_numbers
from exporter.ir.serialization import deserialize, serialize
from exporter.readers.toolkit.records import records
from tests.support.needs import require
from tests.support.onnx_models import parse
from tests.support.page import contents
from tests.support.samples import dense
from tests.support.seeds import SEEDS

pytestmark = pytest.mark.filterwarnings("ignore::exporter.ExportWarning")

MARK = 7319.25
"""It has the same digits in any precision, and as text."""


def marked(*shape):
    return np.full(shape, MARK, np.float32)


def in_log(model, folder, **arguments):
    """Return an event file as text, with the stored graph unpacked."""
    data, texts = Path(exporter.export_to_tensorboard(model, folder, **arguments)).read_bytes(), []
    for event in (Event.FromString(data[start:end]) for start, end in records(data)):
        texts.append(str(GraphDef.FromString(event.graph_def)))
        for value in event.summary.value:
            content = value.tensor.string_val[0]
            texts.append(str(zlib.decompress(content) if "tbexport" in value.tag else content))
    return "\n".join(texts)


def written(graph, folder):
    """Return all that we can write of a graph, as text."""
    page = contents(exporter.draw(graph, style="interactive").render("html"))
    texts = [str(page), in_log(graph, folder), str(graph)]
    texts += [exporter.draw(graph, style=x).source for x in ("compact", "ports", "variables")]
    texts += [exporter.draw(graph).render("mmd").decode(), str(exporter.to_graph_def(graph))]
    return "\n".join(texts)


def frozen_torchscript(folder):
    torch = require("torch")
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.PReLU(), torch.nn.Linear(3, 1))
    for weight in model.parameters():
        weight.data.fill_(MARK)
    jit = require("tests.readers.pytorch.models").jit()
    jit.save(jit.freeze(jit.script(model.eval())), folder / "model.pt")
    return exporter.read(folder / "model.pt", (2, 4))


def onnx_constants(_):
    return exporter.read(
        parse(f"""g (float[2,2] x) => (y) <float[2,2] w = {{1, 2, 3, 4}}> {{
            a = Constant <value = float[2,2] {{{MARK}, 1, 2, 3}}> ()
            b = Constant <value_floats = [{MARK}, 1.0]> ()
            c = Constant <value_float = {MARK}> ()
            p = MatMul (x, w) q = MatMul (p, a) r = Add (q, b) y = Mul (r, c)
        }}""")
    )


def onnx_classical(_):
    model = parse(f"""g (float[2,2] x) => (float[2,1] y) {{
        y = ai.onnx.ml.LinearRegressor <coefficients = [{MARK}, 1.0], intercepts = [{MARK}]> (x)
    }}""")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return exporter.read(model)


def onnx_quantised_bias(_):
    return exporter.read(
        parse("""g (float[2,2] x) => (y) <float[2,2] w = {1, 2, 3, 4}, float s = {0.5}> {
            b = Constant <value = int32[2] {7319, 7319}> ()
            real = DequantizeLinear (b, s)
            y = Gemm (x, w, real)
        }""")
    )


def closure(x):
    return (x @ marked(4, 3) + marked(3)) * marked()


def concrete_function():
    tf = require("tensorflow")
    return tf.function(closure, autograph=False).get_concrete_function(tf.TensorSpec((2, 4)))


def tflite(folder):
    converter = require("tensorflow").lite.TFLiteConverter
    (folder / "m").write_bytes(converter.from_concrete_functions([concrete_function()]).convert())
    return exporter.read(folder / "m")


def lowered(folder, dialect):
    text = require("jax").jit(closure).lower(np.ones((2, 4), np.float32)).as_text(dialect)
    (folder / "m").write_text(text)
    return exporter.read(folder / "m")


def keras_closure(_):
    keras = require("keras")
    x = keras.Input((4,))
    y = keras.layers.Normalization(mean=[MARK] * 4, variance=[1.0] * 4)(x)
    y = keras.layers.Lambda(lambda x: keras.ops.matmul(x, marked(4, 3)))(y)
    return exporter.read(keras.Model(x, y + marked(3)))


def paddle_closure(_):
    paddle = require("paddle")
    weight = marked(4, 3)
    return exporter.read(lambda x: x @ paddle.to_tensor(weight), paddle.ones((2, 4)))


MODELS = {
    "frozen TorchScript": frozen_torchscript,
    "ONNX constants": onnx_constants,
    "ONNX classical": onnx_classical,
    "ONNX quantised bias": onnx_quantised_bias,
    "TensorFlow": lambda _: exporter.read(concrete_function().graph.as_graph_def()),
    "TFLite": tflite,
    "JAX": lambda _: exporter.read(closure, require("jax").numpy.ones((2, 4))),
    "StableHLO": lambda folder: lowered(folder, "stablehlo"),
    "HLO": lambda folder: lowered(folder, "hlo"),
    "Keras": keras_closure,
    "Paddle": paddle_closure,
}


@pytest.mark.parametrize("name", MODELS)
def test_small_weights_reach_no_output(name, tmp_path):
    graph = MODELS[name](tmp_path)
    assert re.findall(".{0,80}7319", written(graph, tmp_path / "log")) == []
    assert not exporter.diff(graph, tmp_path / "log")
    assert not exporter.diff(deserialize(serialize(graph)), tmp_path / "log")  # As logs once were.


@pytest.mark.parametrize("name", [name for name, seed in SEEDS.items() if not seed.is_slow])
def test_no_format_gives_away_a_constant_that_was_trained(name, tmp_path):
    graph = exporter.read(SEEDS[name].save(tmp_path / name))
    for node in graph.walk():
        for key, attr in node.attrs.items():
            if isinstance(attr, Tensor) and attr.values and "float" in str(attr.dtype):
                node.attrs[key] = Tensor(attr.dtype, attr.shape, (MARK,) * len(attr.values))
    assert "7319" not in in_log(graph, tmp_path / "log")
    assert not exporter.diff(graph, tmp_path / "log")


@pytest.mark.parametrize(
    "example",
    [marked(1, 2), np.array([[7319, 1]], "int32"), [[0.5, MARK]], [[7319, 1]], [7319, 1]],
    ids=["floats", "integers", "lists of floats", "lists of integers", "list of integers"],
)
@pytest.mark.parametrize("framework", ["jax", "tensorflow", "keras", "paddle"])
def test_a_small_input_reaches_no_output(framework, example, tmp_path):
    library = require(framework)
    convert = {
        "jax": lambda x: library.numpy.asarray(x, "float32"),
        "tensorflow": lambda x: library.cast(library.convert_to_tensor(x), "float32"),
        "keras": lambda x: library.ops.cast(library.ops.convert_to_tensor(x), "float32"),
        "paddle": lambda x: library.to_tensor(x).astype("float32"),
    }[framework]

    def model(x, ids):
        return x + convert(ids)

    if framework == "keras":
        model = type("Sum", (library.Layer,), {"call": lambda _, x, ids: x + convert(ids)})()
    log = in_log(model, tmp_path, inputs=convert([[0.0, 0.0]]), kwargs={"ids": example})
    assert re.findall(".{0,80}7319", log) == []


def test_a_number_of_numpy_among_the_inputs_is_data(tmp_path):
    x = require("torch").ones(2)
    assert "7319" not in in_log(lambda x, gain: x * gain, tmp_path, inputs=(x, np.float32(MARK)))


def test_settings_still_show(tmp_path):
    model = parse("""g (float[1,2,3,4] x) => (y) {
        scales = Constant <value = float[4] {1, 1, 2.5, 2}> ()
        target = Constant <value = int64[2] {7, 16}> ()
        factor = Constant <value = float {0.044715}> ()
        large = Resize (x, , scales) flat = Reshape (large, target) y = Mul (flat, factor)
    }""")
    exporter.export_to_tensorboard(model, tmp_path)
    listing = str(exporter.read(tmp_path))
    assert all(each in listing for each in ("[1.0, 1.0, 2.5, 2.0]", "[7, 16]", "[0.04471"))


def scaled_by(*numbers):
    builder, singles = GraphBuilder(), tuple(np.float32(numbers).tolist())
    tensor = Tensor("float32", (len(numbers),) if numbers[1:] else (), singles)
    operands = [builder.input("x", "float32", (2,)), builder.constant("by", tensor)]
    product = builder.node("Mul", inputs=operands, category=Category.ELEMENTWISE)
    builder.output("y", product.add_output("float32", (2,)))
    return builder.graph


def test_a_lone_number_shows_if_someone_may_have_written_it():
    formulas = [1 / 255, 768**-0.5, 2**0.5, (2 / math.pi) ** 0.5, math.pi / 2, 2.0**-23]
    for number in [0.0, 1e-5, -1e4, 0.044715, -3.4028234e38, -math.inf, *formulas]:
        assert not without_learned_numbers(scaled_by(number)), number
    trained = np.random.default_rng(0).normal(size=1000)
    assert sum(not without_learned_numbers(scaled_by(each)) for each in trained) < 30


@pytest.mark.parametrize("layers", [False, True])
def test_a_diff_tells_that_a_constant_changed_but_not_to_what(layers, tmp_path):
    changes = exporter.diff(scaled_by(MARK, 1), scaled_by(MARK, 2), layers=layers)
    assert [edit.path for edit in changes.changed] == ["by"]
    assert layers or "float32 2 -> float32 2 with other values" in str(changes)
    assert "7319" not in f"{changes} {changes.to_dict()} {written(changes.graph, tmp_path)}"


def test_values_show_when_they_are_asked_for(tmp_path):
    require("onnxruntime")
    model = parse(f"""g (float[2] x) => (y) {{
        b = Constant <value = float[2] {{{MARK}, 1}}> () y = Add (x, b) }}""")
    assert f"float_val: {MARK}" in in_log(model, tmp_path / "asked", values=True)
    assert not exporter.diff(model, tmp_path / "asked")
    assert "7319" not in in_log(exporter.compare(model, model).graph, tmp_path / "compared")


def test_paths_in_a_log_are_relative_however_often_it_is_exported(tmp_path, monkeypatch):
    project = tmp_path / "project"
    for folder in (".git", "src"):
        (project / folder).mkdir(parents=True)
    monkeypatch.chdir(project / "src")
    monkeypatch.setenv("HOME", str(tmp_path))
    graph = dense(2, 1)
    graph.nodes[1].source = f"{project}/src/net.py:7"
    graph.nodes[1].attrs["error"] = f'File "{project}/src/net.py", line 7: no {tmp_path}/vocab.txt'
    graph.nodes[2].source = f"{tmp_path}/env/site-packages/torch/nn.py:9"
    assert tmp_path.name not in in_log(graph, "first")
    assert Path(graph.nodes[1].source).is_absolute()
    assert not exporter.diff(graph, "first")
    exporter.export_to_tensorboard("first", "second")
    own = exporter.read("second").nodes[1]
    assert own.attrs["error"] == 'File "src/net.py", line 7: no ~/vocab.txt'
    assert own.source == "src/net.py:7"
    links = exporter.draw("second", style="ports", source_url="https://x/{path}").source
    assert re.findall(r"https://x/([\w./]+)", links) == ["src/net.py"]
