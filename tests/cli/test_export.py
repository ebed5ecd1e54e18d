import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

import exporter
from tests.support.contract import by_name, logged
from tests.support.dashboard import eventually
from tests.support.needs import require

COMMAND = [sys.executable, "-m", "exporter", "export", "model.onnx"]
FRAMEWORKS = {"torch", "tensorflow", "keras", "jax", "paddle", "onnx", "numpy", "h5py"}


def test_one_model_is_the_run(tbexport):
    status, out, err = tbexport("export", "model.onnx", "--logdir", "my logs")
    assert (status, err) == (0, "")
    assert "tensorboard --logdir 'my logs'" in out
    assert logged("my logs").Graph() == exporter.to_graph_def("model.onnx")


def test_several_models_are_several_runs_even_with_one_name(tbexport):
    paths = ["a/model.onnx", "b/model.onnx", "b/other.onnx"]
    for path in map(Path, paths):
        path.parent.mkdir(exist_ok=True)
        shutil.copy("model.onnx", path)
    assert tbexport("export", *paths)[0] == 0
    assert sorted(os.listdir("runs")) == ["a-model", "b-model", "other"]


@pytest.mark.parametrize("reference", ["cli_net:Net", "cli_net:build", "./cli_net.py:net"])
def test_python_code_is_a_model(tbexport, reference):
    require("torch")
    Path("cli_net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x, ids): return x[ids]\n"
        "def build(): return Net()\n"
        "net = Net()\n"
    )
    assert tbexport("export", reference, "--input", "5x3", "--input", "ids=2:int64")[0] == 0
    nodes = by_name(logged("runs").Graph())
    assert [dim.size for dim in nodes["getitem"].attr["shape"].shape.dim] == [2, 3]
    assert nodes["getitem"].input == ["x", "ids"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.onnx", "absent.onnx"], "absent.onnx does not exist"),
        (["model.onnx", "--logdir", "model.onnx/runs"], "Cannot write to model.onnx/runs"),
        (["absent.module:model"], "No module named 'absent'"),
        (["math:sqrt"], "needs example inputs"),
        (["math:sqrt", "--input", "3by4"], "Cannot read --input '3by4'"),
        (["model.onnx", "--option", "colour=red"], "'colour' does not apply"),
        (["model.onnx", "--option", "strict"], "not an option"),
        (["\x1b[2Jmodel"], r"\x1b[2Jmodel does not exist"),
    ],
)
def test_a_users_error_is_one_line_and_leaves_nothing(tbexport, arguments, message):
    status, out, err = tbexport("export", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert os.listdir() == ["model.onnx"]


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_only_the_framework_at_hand_is_imported():
    assert imported_by("-c", "import exporter") & FRAMEWORKS == set()
    assert imported_by("-m", "exporter", "--help") & FRAMEWORKS == set()
    assert imported_by(*COMMAND[1:]) & FRAMEWORKS == {"onnx", "numpy"}


def test_progress_shows_on_a_terminal():
    ours, theirs = require("pty").openpty()
    subprocess.run(COMMAND, stderr=theirs, env={**os.environ, "TERM": "xterm"}, check=True)
    assert b"Reading model.onnx" in os.read(ours, 1 << 16)


def test_serve_prints_an_address_that_has_the_graph():
    with subprocess.Popen(
        [*COMMAND, "--serve", "--port=0"], stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            found = (re.search(r"http://localhost:\d+", line) for line in run.stdout)
            address = next(filter(None, found))[0]
            runs = eventually(lambda: json.load(urlopen(f"{address}/data/plugin/graphs/info")))
        finally:
            run.terminate()
    assert runs["."]["run_graph"]
    assert run.returncode == 0


def test_a_busy_port_is_one_message():
    with socket.create_server(("localhost", 0)) as busy:
        flags = ["--serve", f"--port={busy.getsockname()[1]}"]
        result = subprocess.run([*COMMAND, *flags], capture_output=True, text=True, timeout=120)
    assert result.returncode == 2
    assert "Choose another --port" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_run_that_cannot_be_written_takes_the_others_back(tbexport):
    shutil.copy("model.onnx", "blocked.onnx")
    Path("runs").mkdir()
    Path("runs/blocked").touch()
    assert tbexport("export", "model.onnx", "blocked.onnx")[:2] == (2, "")
    assert os.listdir("runs") == ["blocked"]


def test_a_run_stays_inside_the_logdir(tbexport):
    shutil.copy("model.onnx", "...onnx")
    assert tbexport("export", "model.onnx", "...onnx")[0] == 0
    assert len(list(Path("runs").glob("*/*tfevents*"))) == 2


def test_a_cut_exports_only_its_part(tbexport):
    assert tbexport("export", "model.onnx", "--feed", "head/Flatten", "--fetch", "logits")[0] == 0
    ops = sorted(node.op for node in logged("runs").Graph().node)
    assert ops == ["Gemm", "Parameter", "Parameter", "_Recv", "_Send"]


@pytest.mark.parametrize("command", [["export"], ["show"], []])
def test_a_size_that_nothing_uses_is_refused(tbexport, command):
    status, _, message = tbexport(*command, "--dim", "seq=3", "model.onnx")
    assert (status, "has no dimension 'seq'" in message) == (2, True)
