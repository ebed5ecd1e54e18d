"""Input past a limit is refused by the command, under a cap on memory and CPU time."""

import subprocess
import sys
import zipfile

import onnx
import pytest
from onnx import helper

from tests.support.needs import require

resource = require("resource")

MEMORY_CAP, SECONDS_CAP = 1 << 30, 30
HEADER = helper.make_model(helper.make_graph([], "g", [], [])).SerializeToString()


def sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def huge_file(path):
    sparse(path, HEADER, 65 << 30)


def huge_text(path):
    sparse(
        path, b'ir_version: 8\ngraph {\n  node {\n    op_type: "Relu"\n' + b"\n" * 70_000, 2 << 30
    )


def many_nodes(path):
    nodes = onnx.GraphProto(node=[{"op_type": "Relu"}]).SerializeToString() * (1 << 23)
    assert len(nodes) == 1 << 26
    path.write_bytes(HEADER + b"\x3a\x80\x80\x80\x20" + nodes)  # Field 7, of 2**26 bytes.


def deep_scopes(path):
    node = helper.make_node("Relu", ["x"], ["y"], name="/a" * 100_000)
    onnx.save(model_of([node]), path)


def deep_text(path):
    path.write_text(
        "<ir_version: 8> g (bool c) => (bool y) {" + "y = If(c) <a = g () => () {" * 10**5
    )


def doubling_calls(path):
    functions = []
    for level in range(64):
        op, domain = (f"f{level - 1}", "local") if level else ("Relu", "")
        body = [helper.make_node(op, [a], [b], domain=domain) for a, b in ("xh", "hy")]
        functions.append(helper.make_function("local", f"f{level}", ["x"], ["y"], body, OPSETS))
    onnx.save(model_of([helper.make_node("f63", ["x"], ["y"], domain="local")], functions), path)


def inflating_archive(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.weights.h5", "")
        with archive.open("config.json", "w") as member:
            for _ in range(300):
                member.write(b" " * (1 << 20))


OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]


def model_of(nodes, functions=()):
    x, y = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1])] for name in "xy")
    graph = helper.make_graph(nodes, "g", x, y)
    return helper.make_model(graph, functions=functions, opset_imports=OPSETS)


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (huge_file, "bytes in one file"),
        (huge_text, "bytes of text"),
        (many_nodes, "nodes"),
        (deep_scopes, "levels"),
        (deep_text, "levels"),
        (doubling_calls, "nodes, counting a function once for each call"),
        (inflating_archive, "unpacked"),
    ],
)
def test_the_limit_is_named(tmp_path, monkeypatch, make, limit):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread reserves memory.
    make(tmp_path / "model")
    command = [sys.executable, "-m", "exporter", "export", "model"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=capped)
    (tmp_path / "model").unlink()
    assert done.returncode == 2, done.stderr
    assert "past the limit" in done.stderr
    assert limit in done.stderr
    assert list(tmp_path.iterdir()) == []
