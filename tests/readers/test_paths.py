"""A path inside a model never makes us read or write elsewhere."""

import copy
import io
import os
import threading
from contextlib import contextmanager

import h5py
import numpy as np
import onnx
import pytest

import exporter
from tests.support import onnx_models, tensorflow_models
from tests.support.needs import require
from tests.support.seeds import SEEDS, as_zip, binary

require("resource")  # Where there are named pipes.


@contextmanager
def tripwire(path):
    """Make a pipe, and yield a list that gains an item if any process or library reads it."""
    os.mkfifo(path)
    openings = []

    def wait():
        with open(path, "wb"):
            openings.append(path)
            path.unlink()

    waiter = threading.Thread(target=wait, daemon=True)
    waiter.start()
    yield openings
    if not openings:
        path.read_bytes()
    waiter.join()


def onnx_data(target):
    model = onnx_models.parse("g (float[4] x) => (y) { y = Add (x, bias) }")
    model.graph.initializer.add(
        name="bias",
        dims=[4],
        data_type=onnx.TensorProto.FLOAT,
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[{"key": "location", "value": target}],
    )
    return binary(model)


def mindir_data(target):
    def field(number, content):
        size = len(content)
        return bytes([number << 3 | 2, size & 0x7F | 0x80, size >> 7]) + content

    model = copy.deepcopy(SEEDS["loop.mindir"].content)
    # Our schema leaves out `external_data`, whose first field is the location.
    model.graph.parameters[0].MergeFromString(field(12, field(1, target.encode())))
    return binary(model)


def saved_model_assets(target):
    meta = tensorflow_models.traced_module()
    meta.asset_file_def.add(filename=target, tensor_info={"name": "x:0"})
    meta.object_graph_def.nodes.add().asset.asset_file_def_index = 0
    return tensorflow_models.as_saved_model(meta)


def pt2_members(target):
    weights = {"config": {"fc.weight": {"path_name": target, "use_pickle": True}}}
    config = {"net/data/weights/model_weights_config.json": weights}
    return as_zip(SEEDS["program.pt2"].content | config | {target: "x", f"{target}.new": "x"})


def keras_members(target):
    members = SEEDS["model.keras"].content
    return as_zip({f"{target}.new/{name}": item for name, item in members.items()} | {target: "x"})


def hdf5_links(target):
    buffer = io.BytesIO(SEEDS["model.h5"].data)
    with h5py.File(buffer, "r+") as file:
        layer = file["model_weights/größe"]
        layer.clear()
        file["linked"] = h5py.ExternalLink(target, "/")
        layer["kernel:0"] = h5py.SoftLink("/linked/array")
        layer.create_dataset("bias:0", (4,), "f", external=[(target, 0, 16)])
        layout = h5py.VirtualLayout((4,), "f")
        layout[:] = h5py.VirtualSource(target, "array", (4,))
        layer.create_virtual_dataset("mapped", layout)
    return buffer.getvalue()


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
@pytest.mark.parametrize("is_absolute", [False, True], ids=["relative", "absolute"])
@pytest.mark.parametrize(
    "make", [onnx_data, mindir_data, saved_model_assets, pt2_members, keras_members, hdf5_links]
)
def test_nothing_else_is_opened_or_made(tmp_path, monkeypatch, make, is_absolute):
    folder, outside = tmp_path / "folder", tmp_path / "outside"
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "model").write_bytes(make(str(outside) if is_absolute else "../outside"))
    with tripwire(outside) as openings:
        log = exporter.export_to_tensorboard("model", folder)
        assert openings == []
    assert openings == [outside]  # Our own read, which shows that the wire was live.
    assert set(map(str, tmp_path.rglob("*"))) == {str(folder), str(folder / "model"), log}


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
@pytest.mark.parametrize("target", ["../outside", "{}/outside", "link"])
def test_profiling_loads_external_data_from_the_models_folder_alone(tmp_path, target):
    require("onnxruntime")
    folder, logs = tmp_path / "folder", tmp_path / "logs"
    folder.mkdir()
    for path in (folder / "inside", tmp_path / "outside"):
        np.ones(4, "float32").tofile(path)
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "model").write_bytes(onnx_data("inside"))
    exporter.export_to_tensorboard(folder / "model", logs, profile=True)
    (folder / "model").write_bytes(onnx_data(target.format(tmp_path)))
    with pytest.raises(exporter.ExportError, match=r"(?i)not beside|escapes|leads out"):
        exporter.export_to_tensorboard(folder / "model", logs, profile=True)
