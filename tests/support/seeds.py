"""A small model of our own for every parser and encoding. None of them needs a framework."""

import io
import json
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_format
from tensorboard.compat.proto.event_pb2 import Event

import exporter
from exporter.checksums import masked_crc
from exporter.ir.serialization import serialize
from exporter.readers.toolkit.schemas import message_class
from exporter.writers.tensorboard.stored import stored_event
from tests.support import caffe_models as caffe
from tests.support import cntk_models as cntk
from tests.support import coreml_models as coreml
from tests.support import darknet_models as darknet
from tests.support import executorch_models as executorch
from tests.support import ge_models as ge
from tests.support import hlo_models as hlo
from tests.support import keras_models as keras
from tests.support import mindir_models as mindir
from tests.support import mxnet_models as mxnet
from tests.support import ncnn_models as ncnn
from tests.support import onnx_models as onnx
from tests.support import openvino_models as openvino
from tests.support import paddle_models as paddle
from tests.support import pt2_models as pt2
from tests.support import tensorflow_models as tf
from tests.support import tensorrt_models as tensorrt
from tests.support import tfjs_models as tfjs
from tests.support import tflite_models as tflite
from tests.support import torchscript_models as torchscript
from tests.support.ort_models import as_ort
from tests.support.stored import version_1_sample


@dataclass(frozen=True)
class Seed:
    """A model as a structure, which can be changed and still be written as a well-formed file."""

    format: str
    content: object
    """Protobuf messages and JSON values, nested in any way."""
    encode: Callable[[object], bytes]
    is_text: bool = False
    comment: str = ""
    """What starts a comment, in a text format that has them."""
    is_slow: bool = False
    """Whether reading it starts a process."""

    @property
    def data(self):
        return self.encode(self.content)

    def save(self, path):
        path.write_bytes(self.data)
        return path


def binary(message):
    return message.SerializeToString(deterministic=True)


def as_text(message):
    return text_format.MessageToString(message).encode()


def as_json(value):
    return json.dumps(value, ensure_ascii=False, indent=1).encode(errors="backslashreplace")


def as_zip(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, item in members.items():
            encode = keras.as_hdf5 if name.endswith(".h5") else json.dumps
            data = item if isinstance(item, bytes) else encode(item)
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return buffer.getvalue()


def as_records(events):
    def checked(data):
        return data + masked_crc([data])

    return b"".join(
        checked(struct.pack("<Q", len(data))) + checked(data) for data in map(binary, events)
    )


def as_our_log(document):
    header = Event(wall_time=1, source_metadata={"writer": "tbexport/0.1.0"})
    event = stored_event(exporter.Graph(), None)
    event.summary.value[0].tensor.string_val[0] = zlib.compress(as_json(document))
    return as_records([header, event])


def _text(format, content, encode, comment=""):
    return Seed(format, content, encode, is_text=True, comment=comment)


def _lines(format, text):
    return _text(format, text.encode().splitlines(keepends=True), b"".join, "//")


def _ge_onnx_dump():
    schema = message_class("exporter.readers.ge", "tbexport.ge.OnnxModel")
    return text_format.Parse(ge.ONNX_DUMP, schema(), allow_unknown_field=True)


_ONNX_LINES = onnx.ENCODINGS["syntax"](onnx.parse(onnx.MODEL)).splitlines(keepends=True)
_LOG = [Event(wall_time=1, file_version="brain.Event:2")]
_LOG += [Event(wall_time=2, graph_def=binary(tf.graph_def()))]
_KERAS_HDF5 = {
    "@model_config": keras.version_3(),
    "model_weights": {
        "@layer_names": ["größe"],
        "größe": {"@weight_names": ["kernel:0", "bias:0"], "kernel:0": [4, 4], "bias:0": [4]},
    },
}
_KERAS_ARCHIVE = {
    "metadata.json": {"keras_version": "3.0.0"},
    "config.json": keras.version_3(),
    "model.weights.h5": {"layers": {"dense": {"vars": {"0": [4, 4], "1": [4]}}}},
}

SEEDS = {
    "branches.onnx": Seed("onnx", onnx.parse(onnx.MODEL), binary),
    "layers.onnx": Seed("onnx", onnx.parse(onnx.LAYERS), binary),
    "branches.onnxtxt": _text("onnx", _ONNX_LINES, b"".join, "#"),
    "branches.textproto": _text("onnx", onnx.parse(onnx.MODEL), as_text, "#"),
    "layers.onnxjson": _text("onnx", onnx.parse(onnx.LAYERS), onnx.ENCODINGS["json"]),
    "layers.ort": Seed("ort", onnx.parse(onnx.LAYERS), as_ort),
    "program.pt2": Seed("pt2", pt2.members(), lambda each: as_zip(each, zipfile.ZIP_DEFLATED)),
    "scripted.pt": Seed(
        "torchscript", torchscript.members(torchscript.WITHOUT_INPUTS), torchscript.as_archive
    ),
    "graph.pb": Seed("tensorflow", tf.graph_def(), binary),
    "graph.pbtxt": _text("tensorflow", tf.graph_def(), as_text, "#"),
    "graph.meta": Seed("tensorflow", tf.meta_graph(), binary),
    "meta.pbtxt": _text("tensorflow", tf.meta_graph(), as_text, "#"),
    "saved_model.pb": Seed("tensorflow", tf.traced_module(), tf.as_saved_model),
    "saved_model.pbtxt": _text(
        "tensorflow", tf.meta_graph(), lambda meta: b"meta_graphs {\n%b}\n" % as_text(meta), "#"
    ),
    "theirs.tfevents": Seed("tensorflow", _LOG, as_records),
    "ours.tfevents": Seed(
        "tbexport", json.loads(zlib.decompress(serialize(version_1_sample()))), as_our_log
    ),
    "keras2.json": _text("keras", keras.version_2(), as_json),
    "keras3.json": _text("keras", keras.version_3(), as_json),
    "graph_model.json": _text("tfjs", tfjs.graph_model(), as_json),
    "layers_model.json": _text("tfjs", tfjs.layers_model(), as_json),
    "model.h5": Seed("keras", _KERAS_HDF5, keras.as_hdf5, is_slow=True),
    "model.keras": Seed("keras", _KERAS_ARCHIVE, as_zip, is_slow=True),
    "model.tflite": Seed("tflite", tflite.model(), tflite.as_flatbuffer),
    "recurrence.model": Seed("cntk", cntk.model_of(*cntk.recurrence()), binary),
    "layers.model": Seed("cntk", cntk.model_of(*cntk.layers()), binary),
    "deploy.prototxt": _text("caffe", caffe.net(caffe.FORKS), as_text, "#"),
    "net.pte": Seed("executorch", executorch.network(), executorch.as_flatbuffer),
    "flow.pte": Seed("executorch", executorch.flow(), executorch.as_flatbuffer),
    "net.mlir": _lines("stablehlo", hlo.STABLEHLO_NETWORK),
    "flow.mlir": _lines("stablehlo", hlo.STABLEHLO_FLOW),
    "net.hlo": _lines("hlo", hlo.HLO_NETWORK),
    "flow.hlo": _lines("hlo", hlo.HLO_FLOW),
    "net.param": _text("ncnn", ncnn.BRANCHES, ncnn.as_text),
    "net.pnnx.param": _text("ncnn", ncnn.PNNX, ncnn.as_text),
    "detector.cfg": _text("darknet", darknet.DETECTOR, darknet.as_text, "#"),
    "gluon-symbol.json": _text("mxnet", mxnet.gluon(), as_json),
    "old.caffemodel": Seed("caffe", caffe.net(caffe.OLD), binary),
    "new.caffemodel": Seed("caffe", caffe.net(caffe.TRAINING), binary),
    "loop.pdmodel": Seed("paddle", paddle.Program.FromString(paddle.legacy_loop()), binary),
    "pir.json": _text("paddle", json.loads(paddle.pir_branches()), as_json),
    "loop.air": Seed("ge", ge.loop(), binary),
    "narrow.om": Seed("ge", ge.convolution(), ge.as_om),
    "wide.om": Seed("ge", ge.loop(), lambda model: ge.as_om(model, wide=True)),
    "ge_proto.txt": _text("ge", ge.convolution(), lambda model: ge.as_text(model).encode(), "#"),
    "ge_onnx.pbtxt": _text("ge", _ge_onnx_dump(), as_text, "#"),
    "loop.xml": _text("openvino", openvino.loop(), openvino.as_xml),
    "network.mlmodel": Seed("coreml", coreml.network(), binary),
    "program.mlmodel": Seed("coreml", coreml.program(), binary),
    "engine.json": _text("tensorrt", tensorrt.engine(), as_json),
    "loop.mindir": Seed("mindir", mindir.model_of(mindir.LOOP, ["fc.weight"]), binary),
}
"""By a file name that is usual for each."""


def use_each_schema():
    """Export every binary seed, which loads all our descriptor pools and compiled libraries."""
    with tempfile.TemporaryDirectory() as folder:
        for name, seed in SEEDS.items():
            if not seed.is_text:
                exporter.export_to_tensorboard(seed.save(Path(folder, name)), Path(folder, "logs"))
