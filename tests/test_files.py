"""Writing a file harms no other, and reading weights stays in the model's folder."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import exporter
from exporter.errors import OutputError, UsageError
from tests.support.needs import missing, require
from tests.support.onnx_models import parse
from tests.support.samples import dense

SAVES = {
    "model.html": lambda path: exporter.draw(dense(3, 2), path),
    "model.dot": lambda path: exporter.draw(dense(3, 2)).save(path),
    "memory.svg": lambda path: exporter.memory(dense(3, 2)).save(path),
}


def with_external_data(folder):
    model = parse("g (float[2] x) => (y) { y = Add (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, "f"), "w"))
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


@pytest.mark.parametrize("name", SAVES)
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_writing_again_keeps_the_mode_and_goes_through_a_link(name, mode, tmp_path):
    target, link = tmp_path / f"old-{name}", tmp_path / name
    target.write_text("old")
    target.chmod(mode)
    os.utime(target, (0, 0))
    link.symlink_to(target.name)
    SAVES[name](link)
    assert link.is_symlink()
    assert target.read_text() != "old"
    assert (target.stat().st_mode & 0o777, target.stat().st_mtime > 0) == (mode, True)
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_link_to_itself_is_one_error(tmp_path):
    (tmp_path / "a.dot").symlink_to("a.dot")
    with pytest.raises(OutputError):
        exporter.draw(dense(3, 2), tmp_path / "a.dot")


def test_no_input_is_written_over(tmp_path):
    model = with_external_data(tmp_path)
    odd = shutil.copy(model, tmp_path / "model.svg")
    (tmp_path / "graph.dot").symlink_to(model)
    (tmp_path / "weights.dot").symlink_to("w.bin")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    for write in (
        lambda: exporter.memory(odd).save(odd),
        lambda: exporter.draw(model, tmp_path / "graph.dot"),
        lambda: exporter.draw(exporter.read(model), tmp_path / "weights.dot"),
    ):
        with pytest.raises(UsageError, match="is a file of the model"):
            write()
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_external_data_is_not_read_through_a_link_out_of_the_folder(tmp_path):
    model = with_external_data(tmp_path / "model")
    data = model.with_name("w.bin")
    data.symlink_to(data.rename(tmp_path / "elsewhere"))
    with pytest.raises(UsageError, match="leads out of the model's folder"):
        exporter.diff(model, model, weights=True)
    with pytest.raises(UsageError, match="leads out of the model's folder"):
        exporter.read(model, values=True)


def test_a_cache_of_links_is_read(tmp_path):
    blobs, snapshot = with_external_data(tmp_path / "blobs").parent, tmp_path / "snapshot"
    require("safetensors.numpy").save_file({"w": np.ones(2)}, blobs / "model.safetensors")
    (blobs / "config.json").write_text("{}")
    snapshot.mkdir()
    for each in blobs.iterdir():
        (snapshot / each.name).symlink_to(each)
    assert not exporter.diff(snapshot / "model.onnx", blobs / "model.onnx", weights=True)
    assert not exporter.diff(snapshot, blobs, weights=True)
    shard = blobs / "model.safetensors"
    shard.symlink_to(shard.rename(tmp_path / "elsewhere"))
    with pytest.raises(UsageError, match="leads out of the model's folder"):
        exporter.diff(blobs, blobs, weights=True)


@pytest.mark.parametrize("arguments", [["summary", "model.onnx"], ["--help"]])
def test_a_full_stdout_is_one_message(arguments, tmp_path):
    if not os.path.exists("/dev/full"):
        missing("/dev/full")
    with_external_data(tmp_path)
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "exporter", *arguments]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert "No space left" in run.stderr
