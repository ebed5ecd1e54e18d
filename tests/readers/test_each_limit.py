"""Each format keeps to the limits."""

import struct
import subprocess
import sys
import zipfile

import pytest

import exporter
from exporter import limits
from exporter.errors import LimitError
from tests.support import keras_models, mindir_models, tensorflow_models
from tests.support.seeds import SEEDS, as_json, as_zip, binary
from tests.test_limits import capped

DEPTH = 50_000
LISTS = "[" * 10 * DEPTH + "]" * 10 * DEPTH  # From Python 3.14, only the stack limits `json`.


def with_deep_json(name):
    return SEEDS[name].data.rstrip().removesuffix(b"}") + f', "deep": {LISTS}}}'.encode()


def with_deep_text(name):
    return SEEDS[name].data + b"deep {\n" * DEPTH + b"}" * DEPTH


def with_deep_member(name, member):
    return as_zip(SEEDS[name].content | {member: LISTS.encode()})


def with_deep_message(name, outer, cycle):
    """Append fields that nest, by their numbers."""
    data = b""
    for number in reversed([*outer, *cycle * 1000]):
        size = [len(data) >> shift & 0x7F for shift in (0, 7, 14)]
        tag = [number << 3 & 0x7F | 0x82, number >> 4]
        data = bytes([*tag, size[0] | 0x80, size[1] | 0x80, size[2]]) + data
    return SEEDS[name].data + data


TOO_DEEP = {
    "keras3.json": with_deep_json,
    "pir.json": with_deep_json,
    "layers.onnxjson": with_deep_json,
    **{name: with_deep_text for name in SEEDS if name.endswith((".pbtxt", ".txt", ".textproto"))},
    "program.pt2": lambda name: with_deep_member(name, "net/models/model.json"),
    "model.keras": lambda name: with_deep_member(name, "config.json"),
    "graph.pb": lambda name: with_deep_message(name, [1, 5], [2, 10, 2]),
    "loop.mindir": lambda name: with_deep_message(name, [7, 1, 5], [17]),
}


@pytest.mark.parametrize("name", TOO_DEEP)
def test_deep_nesting_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(TOO_DEEP[name](name))
    with pytest.raises(LimitError, match="levels"):
        exporter.read(tmp_path / name)


@pytest.mark.parametrize("name", SEEDS)
def test_nodes_are_counted(tmp_path, monkeypatch, name):
    path = SEEDS[name].save(tmp_path / name)
    monkeypatch.setattr(limits, "NODES", limits.Limit(1, "node", ""))
    with pytest.raises(LimitError):
        exporter.read(path)


def understated_archive():
    """A member that says it has 100 bytes, and would unpack to far more."""
    members = SEEDS["program.pt2"].content | {"net/models/model.json": bytes(1 << 20)}
    sizes = struct.pack("<I", 1 << 20), struct.pack("<I", 100)
    return as_zip(members, zipfile.ZIP_BZIP2).replace(*sizes)


def test_a_method_of_packing_that_has_no_bound_is_refused(tmp_path):
    (tmp_path / "model").write_bytes(understated_archive())
    with pytest.raises(exporter.ExportError, match="bzip2"):
        exporter.read(tmp_path / "model")


TOO_MANY = {
    "tensorflow calls": lambda: binary(tensorflow_models.doubling_calls(64)),
    "mindir calls": lambda: binary(mindir_models.model_of(mindir_models.calls(64, twice=True))),
    "keras calls": lambda: as_json(keras_models.doubling_calls(64)),
    "text nodes": lambda: b'node { name: "a" op: "NoOp" }\n' * (limits.NODES.most + 1),
}


@pytest.mark.parametrize("kind", TOO_MANY)
def test_too_many_nodes_are_refused_under_caps(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread reserves memory.
    (tmp_path / "model").write_bytes(TOO_MANY[kind]())
    command = [sys.executable, "-m", "exporter", "export", "model"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=capped)
    assert done.returncode == 2, done.stderr
    assert "past the limit of 2,000,000 nodes" in done.stderr
