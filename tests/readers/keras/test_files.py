"""Stored models, read without Keras."""

import json
import re
import subprocess
import sys
import zipfile
from collections import Counter

import h5py
import pytest

import exporter
from exporter import errors, limits
from exporter.readers import ModelFile
from exporter.readers.keras.files import hdf5
from exporter.readers.keras.files.containers import container_of
from tests.support.graphs import at, only, read, read_quietly
from tests.support.keras_models import functional, layer, of, source
from tests.support.needs import manifest, shared

SMALL = functional(
    [source("x", 4), layer("Dense", "größe", [of("x")], units=3, use_bias=False)], [["größe", 0, 0]]
)


def write_json(tmp_path, config):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(config))
    return path


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = json.dumps(SMALL)
        weights = file.create_group("model_weights")
        weights.attrs["layer_names"] = ["größe"]
        weights.create_group("größe").attrs["weight_names"] = ["größe/kernel:0"]
        weights["größe"].create_dataset("größe/kernel:0", (4, 3), "float16")
    return path


def write_archive(path, compression=zipfile.ZIP_STORED, folder="", key="layers/dense/vars/0"):
    with h5py.File(weights := path.with_suffix(".weights"), "w") as file:
        file.create_dataset(key, (4, 3), "float16")
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr(f"{folder}metadata.json", '{"keras_version": "3.0.0"}')
        archive.writestr(f"{folder}config.json", json.dumps(SMALL))
        archive.write(weights, f"{folder}model.weights.h5")
    return path


def unzipped(path):
    with zipfile.ZipFile(write_archive(path.with_suffix(".zip"))) as archive:
        archive.extractall(path)
    return path


@pytest.mark.parametrize("entry", manifest("keras"))
def test_corpus(entry):
    path = shared(f"corpus/keras/{entry['file']}")
    if "expect_error" in entry:
        with pytest.raises(errors.UnsupportedModelError, match="weights only"):
            read(path)
        return
    graph = read_quietly(path) if "Lambda" in entry["ops"] else read(path)
    # The manifest counts layers, not calls. Models are scopes here, and inputs placeholders.
    firsts = [x for x in graph.nodes if x.kind == "op" and not re.search(r"_call\d", x.path)]
    hidden = Counter(
        {op: entry["ops"].get(op, 0) for op in ("InputLayer", "Sequential", "Functional")}
    )
    assert Counter(x.op for x in firsts) == Counter(entry["ops"]) - hidden
    assert len(graph.inputs) == max(
        1, hidden["InputLayer"] - hidden["Sequential"] - hidden["Functional"]
    )
    assert exporter.to_graph_def(graph).node


def test_no_other_format_is_claimed():
    for path in shared("corpus").rglob("*"):
        with ModelFile(path) as file:
            assert path.parent.name == "keras" or container_of(file) is None, path


@pytest.mark.parametrize(
    "write",
    [
        write_hdf5,
        write_archive,
        unzipped,
        lambda path: write_archive(path, zipfile.ZIP_DEFLATED, "saved/"),
        lambda path: write_archive(path, key="_layer_checkpoint_dependencies\\dense/vars/0"),
    ],
)
def test_each_container_gives_the_stored_weights(write, tmp_path):
    dense = at(read(write(tmp_path / "no extension")), "größe/Dense")
    kernel = dense.inputs[1]
    assert (kernel.producer.path, kernel.dtype, kernel.shape) == ("größe/kernel", "float16", (4, 3))
    assert (dense.outputs[0].shape, dense.category, dense.attrs["units"]) == (
        (None, 3),
        "matmul",
        3,
    )


def test_reading_imports_no_framework(tmp_path):
    code = "import sys, exporter; exporter.read(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", code, write_archive(tmp_path / "model.keras")]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"keras", "tensorflow", "jax", "torch"}.intersection(loaded)


def test_keras_2_counts_a_nested_models_calls_from_one(tmp_path):
    layers = [
        source("a", 4),
        source("b", 4),
        {**SMALL, "inbound_nodes": [[of("a")], [of("b")]]},
        layer("Subtract", "gap", [of("model", 2), of("model", 1)]),
    ]
    graph = read(write_json(tmp_path, functional(layers, [["gap", 0, 0]])))
    origins = [each.inputs[0].producer.name for each in at(graph, "gap").producers()]
    assert origins == ["b", "a"]


def test_keras_2_passes_tensors_and_numbers_as_keywords(tmp_path):
    layers = [
        source("a", 5, 4),
        source("b", 7, 4),
        layer(
            "MultiHeadAttention",
            "mha",
            [of("a", value=["b", 0, 0])],
            num_heads=2,
            key_dim=3,
            value_dim=3,
        ),
        layer("TFOpLambda", "half", of("mha", y=0.5, name=None), function="math.multiply"),
        layer(
            "TFOpLambda",
            "rest",
            ["_CONSTANT_VALUE", -1, 1, {"y": ["half", 0, 0]}],
            function="math.subtract",
        ),
    ]
    graph = read(write_json(tmp_path, functional(layers, [["rest", 0, 0]])))
    assert [x.name for x in at(graph, "mha/MultiHeadAttention").producers()][:2] == ["a", "b"]
    assert [x.op for x in at(graph, "half").producers()] == ["MultiHeadAttention", "Const"]
    assert [x.op for x in at(graph, "rest").producers()] == ["Const", "TFOpLambda"]
    assert at(graph, "rest").outputs[0].shape == (None, 5, 4)


def test_a_custom_layer_gets_no_shape_from_its_name(tmp_path):
    custom = layer("Dense", "mine", [of("x")], units=3) | {"module": "my_package"}
    path = write_json(tmp_path, functional([source("x", 4), custom], [["mine", 0, 0]]))
    with pytest.warns(exporter.ExportWarning, match="'mine'") as caught:
        graph = read(path)
    assert {each.category for each in caught} == {
        errors.UnknownShapeWarning,
        errors.IncompleteGraphWarning,
    }
    assert only(at(graph, "mine").outputs).shape is None


def test_a_subclassed_model_is_named(tmp_path):
    path = write_json(tmp_path, {"class_name": "Net", "config": {}, "registered_name": "Net"})
    with pytest.raises(errors.UnsupportedModelError, match="subclassed model, 'Net'"):
        read(path)


def test_other_hdf5_files_are_named(tmp_path):
    h5py.File(tmp_path / "data.h5", "w").close()
    with pytest.raises(errors.UnsupportedModelError, match="not a Keras model"):
        read(tmp_path / "data.h5")


def test_a_file_on_which_hdf5_loops_for_ever_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_PATIENCE", 1)
    data = bytearray(write_hdf5(tmp_path / "model.h5").read_bytes())
    first_string = data.index(b"GCOL") + 16
    data[first_string : first_string + 16] = bytes(16)  # Free space of no length.
    (tmp_path / "model.h5").write_bytes(data)
    with pytest.raises(errors.DamagedModelError):
        read(tmp_path / "model.h5")


def test_a_link_to_another_file_is_not_followed(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file.create_dataset("array", (9, 9), "float32")
    with h5py.File(write_hdf5(tmp_path / "model.h5"), "a") as file:
        del file["model_weights/größe/größe/kernel:0"]
        file["model_weights/größe/größe/kernel:0"] = h5py.ExternalLink(
            file.filename.replace("model.h5", "other.h5"), "array"
        )
    assert at(read(tmp_path / "model.h5"), "größe/kernel").outputs[0].shape == (4, 3)


def test_a_config_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.Limit(100, "bytes", ""))
    with pytest.raises(errors.LimitError):
        read(write_archive(tmp_path / "model.keras", zipfile.ZIP_DEFLATED))
