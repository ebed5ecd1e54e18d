"""Files that are large, and the cost of reading one without its framework."""

import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import helper
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.types_pb2 import DT_FLOAT

from benchmarks.measure import Result, against, best_times, in_new_process
from exporter.readers.toolkit.schemas import message_class
from tests.support import caffe_models as caffe
from tests.support import torchscript_models as torchscript
from tests.support.needs import SHARED

LAYERS, WIDTH = 250, 1024
"""So many square float32 weights come to 1 GB."""


def _save_onnx(path: Path) -> None:
    ends = [
        helper.make_tensor_value_info(f"v{n}", onnx.TensorProto.FLOAT, [1, WIDTH])
        for n in (0, LAYERS)
    ]
    model = helper.make_model(helper.make_graph([], "heavy", ends[:1], ends[1:]))
    for index in range(LAYERS):
        weight = model.graph.initializer.add(name=f"layer{index}.weight", dims=[WIDTH, WIDTH])
        weight.data_type, weight.raw_data = onnx.TensorProto.FLOAT, bytes(4 * WIDTH**2)
        model.graph.node.add(
            op_type="MatMul", input=[f"v{index}", weight.name], output=[f"v{index + 1}"]
        )
    onnx.save(model, path)


def _save_frozen(path: Path, width: int = WIDTH) -> None:
    graph_def = GraphDef()
    last = graph_def.node.add(name="x", op="Placeholder", attr={"dtype": {"type": DT_FLOAT}})
    for index in range(LAYERS):
        tensor = {"dtype": DT_FLOAT, "tensor_shape": {"dim": [{"size": width}] * 2}}
        attrs = {"dtype": {"type": DT_FLOAT}, "value": {"tensor": tensor}}
        weight = graph_def.node.add(name=f"layer{index}/weight", op="Const", attr=attrs)
        weight.attr["value"].tensor.tensor_content = bytes(4 * width**2)
        last = graph_def.node.add(
            name=f"layer{index}/MatMul", op="MatMul", input=[last.name, weight.name]
        )
        last.attr["T"].type = DT_FLOAT
    path.write_bytes(graph_def.SerializeToString())


def _save_caffe(path: Path) -> None:
    """Write one layer at a time: protobuf joins messages that follow each other."""
    dense = f"inner_product_param {{ num_output: {WIDTH} bias_term: false }}"
    net = caffe.net(caffe.layer("InnerProduct", "dense", "v0", dense))
    (layer,) = net.layer
    layer.blobs.add(shape={"dim": [WIDTH, WIDTH]}, data=[0.0] * WIDTH**2)
    with path.open("wb") as file:
        file.write(caffe.net(caffe.source("v0", 1, WIDTH)).SerializeToString())
        for index in range(LAYERS):
            layer.name, layer.bottom[0] = b"layer%d" % index, b"v%d" % index
            layer.top[0] = b"v%d" % (index + 1)
            file.write(net.SerializeToString())


def _caffe_memory(folder: Path) -> Result:
    _save_caffe(path := folder / "heavy")
    usage = in_new_process("", _export(path, folder / "Caffe"))
    return Result("1 GB Caffe file: peak MB", usage.peak_mb, f"{usage.seconds:.3g} s", most=300)


def _torchscript_memory(folder: Path) -> Result:
    layers = {
        f"layer{n}": torchscript.module("Linear", weight=torchscript.tensor(f"w{n}", (WIDTH,) * 2))
        for n in range(LAYERS)
    }
    calls = "".join(f"    x = self.{name}.forward(x)\n" for name in layers)
    code = f"class Heavy(Module):\n  def forward(self, x: Tensor):\n{calls}    return x\n"
    members = torchscript.members(torchscript.LINEAR + code, torchscript.module("Heavy", **layers))
    (path := folder / "heavy").write_bytes(torchscript.as_archive(members))
    with zipfile.ZipFile(path, "a") as archive:
        for index in range(LAYERS):
            archive.writestr(f"model/data/w{index}", bytes(4 * WIDTH**2))
    usage = in_new_process("", _export(path, folder / "TorchScript"))
    work = "1 GB TorchScript file: peak MB"
    return Result(work, usage.peak_mb, f"{usage.seconds:.3g} s", most=300)


def _save_core_ml(path: Path) -> None:
    width = 1448  # As many bytes in half precision.
    model = message_class("exporter.readers.coreml", "tbexport.coreml.Model")(version=4)
    model.description.inputs.add(name="v0", type={"array": {"shape": [width]}})
    model.description.outputs.add(name=f"v{LAYERS}")
    for index in range(LAYERS):
        layer = model.neuralNetwork.layers.add(inputs=[f"v{index}"], outputs=[f"v{index + 1}"])
        layer.innerProduct.inputChannels = layer.innerProduct.outputChannels = width
        layer.innerProduct.weights.half = bytes(2 * width**2)
    path.write_bytes(model.SerializeToString())


def _export(path: Path, logdir: Path) -> str:
    return f"import exporter; exporter.export_to_tensorboard({str(path)!r}, {str(logdir)!r})"


def results(folder: Path) -> Iterator[Result]:
    """Measure whole processes, imports included on both sides."""
    for name, save, load in (
        ("ONNX", _save_onnx, "import onnx; onnx.load({!r})"),
        (
            "frozen TensorFlow",
            _save_frozen,
            "import tensorflow as tf; tf.compat.v1.GraphDef.FromString(open({!r}, 'rb').read())",
        ),
    ):
        path, logdir = folder / "heavy", folder / name
        save(path)
        ours = in_new_process("", _export(path, logdir))
        theirs = in_new_process("", load.format(str(path)))
        work, times = f"1 GB {name} file", against(ours.seconds, theirs.seconds)
        yield Result(
            f"{work}: times faster than loading it", theirs.seconds / ours.seconds, times, 1
        )
        yield Result(f"{work}: peak MB", ours.peak_mb, f"against {theirs.peak_mb:.0f} MB", most=300)
        yield Result(f"{work}: log MB", next(logdir.iterdir()).stat().st_size / 1e6, most=1)

    yield _caffe_memory(folder)
    yield _torchscript_memory(folder)

    _save_core_ml(path := folder / "heavy")
    usage = in_new_process("", _export(path, folder / "Core ML"))
    yield Result("1 GB Core ML file: peak MB", usage.peak_mb, f"{usage.seconds:.3g} s", most=300)

    _save_frozen(small := folder / "small.pb", width=32)
    arguments = ["export", str(small), "--logdir", str(folder / "small")]
    command = [sys.executable, "-m", "exporter", *arguments]
    ours_s, theirs_s = best_times(
        lambda: subprocess.run(command, check=True, capture_output=True),
        lambda: in_new_process("", "import tensorflow"),
    )
    work = "The command on a GraphDef: times faster than `import tensorflow`"
    yield Result(work, theirs_s / ours_s, against(ours_s, theirs_s), least=1)

    with tarfile.open(SHARED / "corpus/ge/ge_onnx_ncf_full.pbtxt.tar.gz") as archive:
        archive.extractall(folder / "ge", filter="data")
    dump = max((folder / "ge").rglob("*"), key=lambda each: each.stat().st_size)
    usage = in_new_process("", _export(dump, folder / "dump"))
    yield Result("A 308 MB GE dump: peak MB", usage.peak_mb, f"{usage.seconds:.3g} s", most=1000)
