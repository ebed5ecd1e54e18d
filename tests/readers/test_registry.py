import gzip
import io
import pickle
import warnings
import zipfile

import fsspec
import numpy as np
import pytest

import exporter
from examples.resnet import resnet
from exporter.errors import IncompleteGraphWarning, MissingInputsError, ModelNotFoundError
from tests.support.needs import require

PLUGIN = """
from exporter.errors import IncompleteGraphWarning
from exporter.ir import GraphBuilder
from exporter.readers import FileReader

def read(file, request):
    builder = GraphBuilder()
    for op in file.text().split()[1:]:
        builder.node(request.options.get("prefix", "") + op)
        if op == "?":
            request.warn(IncompleteGraphWarning("'?' is a mystery"))
    return builder.graph

READER = FileReader(
    format="words", recognises=lambda file: file.head.startswith("WORDS"), read=read,
    options=("prefix",),
)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def with_entry_point(target):
        (tmp_path / "words_plugin.py").write_text(PLUGIN)
        info = tmp_path / "words-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: words\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[exporter.readers]\nwords = {target}\n")
        monkeypatch.syspath_prepend(tmp_path)
        return tmp_path / "model"

    return with_entry_point


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_another_package_adds_a_reader(install, encoding):
    path = install("words_plugin:READER")
    path.write_text("WORDS a é", encoding)
    graph = exporter.read(path, prefix="my_")
    assert (graph.format, [node.op for node in graph.nodes]) == ("words", ["my_a", "my_é"])


def test_a_warning_points_at_the_caller_and_strict_makes_it_an_error(install, tmp_path):
    path = install("words_plugin:READER")
    path.write_text("WORDS ? ?")
    with pytest.warns(IncompleteGraphWarning) as caught:
        exporter.read(path)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(exporter.ExportError, match="mystery"):
        exporter.export_to_tensorboard(path, tmp_path / "runs", strict=True)
    assert not (tmp_path / "runs").exists()


def test_a_broken_plugin_does_not_stop_other_readers(install):
    install("no_such_module:READER")
    with pytest.warns(exporter.ExportWarning, match="no_such_module"):
        assert exporter.read(resnet()).format == "onnx"


@pytest.mark.parametrize("name", ["model", "MODEL.ONNX", "模型.pb", "model.tflite", "a::b[1].txt"])
def test_a_file_is_known_by_its_content(tmp_path, name):
    (tmp_path / name).write_bytes(resnet().SerializeToString())
    assert exporter.to_graph_def(tmp_path / name) == exporter.to_graph_def(resnet())


def test_a_url_is_a_model():
    fsspec.filesystem("memory").pipe_file("models/a.onnx", resnet().SerializeToString())
    assert exporter.to_graph_def("memory://models/a.onnx") == exporter.to_graph_def(resnet())


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model.onnx", b"")


CONTENTS = {
    "is empty": lambda: b"",
    "not in a format that we recognise": lambda: b"hello, world\n",
    "truncated": lambda: resnet().SerializeToString()[:5000],
    "is a pickle": lambda: pickle.dumps({"weight": [1.0]}),
    "state dict": lambda: saved(lambda file: require("torch").save({"weight": 1}, file)),
    "Git LFS": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML": lambda: b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>404</title>",
    "GGUF": lambda: b"GGUF\x03\0\0\0" + bytes(64),
    "safetensors": lambda: require("safetensors.numpy").save({"weight": np.ones(4)}),
    "NumPy archive": lambda: saved(lambda file: np.savez(file, weight=np.ones(4))),
    "compressed archive": lambda: gzip.compress(b"model"),
    "Unpack it": lambda: saved(zipped),
    "damaged zip": lambda: saved(zipped)[:-30],
}


@pytest.mark.parametrize("cause", CONTENTS)
def test_what_is_not_a_model_is_named_and_leaves_nothing(tmp_path, cause):
    (tmp_path / "model.onnx").write_bytes(CONTENTS[cause]())
    with pytest.raises(exporter.ExportError, match=cause):
        exporter.export_to_tensorboard(tmp_path / "model.onnx", tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_a_pickle_is_never_loaded(tmp_path):
    class Loud:
        def __reduce__(self):
            return warnings.warn, ("loaded", exporter.ExportWarning)

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Loud()))
    with pytest.raises(exporter.ExportError, match="pickle"):
        exporter.read(tmp_path / "model.pt")


def test_wrong_arguments_are_named(tmp_path):
    with pytest.raises(ModelNotFoundError, match="does not exist"):
        exporter.read(tmp_path / "absent.onnx")
    with pytest.raises(exporter.ExportError, match="is a directory with no model"):
        exporter.read(tmp_path)
    with pytest.raises(MissingInputsError, match="inputs=x"):
        exporter.read(lambda x: x)
    with pytest.raises(exporter.ExportError, match="state dict"):
        exporter.read({"weight": 1})
    with pytest.raises(exporter.ExportError, match=r"no format 'theano'.*onnx"):
        exporter.read(resnet(), format="theano")
    with pytest.raises(exporter.ExportError, match="'signatur' does not apply"):
        exporter.read(resnet(), signatur="a")
    with pytest.raises(exporter.ExportError, match="logdir must be"):
        exporter.export_to_tensorboard(resnet(), np.ones(3))
