"""A fault of ours reaches the user as one error. Everything else passes as it is."""

import warnings

import pytest

import exporter
from exporter.cli import main
from exporter.errors import InternalError
from exporter.ir import Node
from scripts import fuzz
from tests.support.onnx_models import parse
from tests.support.samples import dense
from tests.support.seeds import SEEDS

CALLS = {
    "read": lambda graph: exporter.read(graph),
    "export": lambda graph: exporter.export_to_tensorboard(graph, "runs"),
    "to_graph_def": lambda graph: exporter.to_graph_def(graph),
    "subgraph": lambda graph: exporter.subgraph(graph, fetches="y"),
    "draw": lambda graph: exporter.draw(graph),
    "summary": lambda graph: exporter.summary(graph),
    "memory": lambda graph: exporter.memory(graph),
    "diff": lambda graph: exporter.diff(graph, graph),
    "compare": lambda _: exporter.compare(*[parse("g (float x) => (y) { y = Neg (x) }")] * 2),
    "print": str,
    "notebook": lambda graph: graph._repr_html_(),
}


@pytest.fixture
def _no_internal_error():
    """Take the place of the fixture that fails at one."""


@pytest.fixture
def fail(monkeypatch, tmp_path):
    """Return what makes a field that nearly all our code reads raise an exception."""
    monkeypatch.chdir(tmp_path)

    def plant(error, field="scope"):
        def read(_):
            raise error

        monkeypatch.setattr(Node, field, property(read, lambda *_: None))

    return plant


@pytest.mark.parametrize("name", CALLS)
def test_each_function_names_the_place_and_the_versions(name, fail):
    graph, fault = dense(3, 2), KeyError("planted")
    fail(fault)
    with pytest.raises(InternalError, match=r"at \w+/\S+\.py:\d+ with KeyError") as raised:
        CALLS[name](graph)
    assert raised.value.__cause__ is fault
    assert f"tbexport {exporter.__version__}, Python 3." in str(raised.value)


def test_so_do_the_methods_of_results(fail):
    summary, changes = exporter.summary(dense(3, 2)), exporter.diff(dense(3, 2), dense(4, 2))
    fail(KeyError("planted"))
    for result in (summary, changes):
        for method in (result.to_dict, result.__repr__, result._repr_html_):
            with pytest.raises(InternalError):
                method()


def test_the_command_prints_one_message_and_the_fuzzer_stops(fail, tmp_path, capsys):
    path = SEEDS["layers.onnx"].save(tmp_path / "model.onnx")
    fail(OSError("planted"))
    with pytest.raises(SystemExit, match="2"):
        main(["summary", "model.onnx"])
    message = capsys.readouterr().err
    assert message.startswith("Error: tbexport failed")
    assert "Traceback" not in message
    with pytest.raises(InternalError):
        fuzz.check(path)


@pytest.mark.parametrize("error", [KeyboardInterrupt, DeprecationWarning, MemoryError])
def test_what_is_no_fault_of_ours_passes(error, fail):
    graph = dense(3, 2)
    fail(error())
    with pytest.raises(error):
        exporter.summary(graph)


def test_a_wrong_call_is_pythons_own_error():
    with pytest.raises(TypeError, match="missing 1 required"):
        exporter.diff(dense(3, 2))


def test_a_warning_points_at_the_users_line():
    with warnings.catch_warnings(record=True, action="always") as caught:
        exporter.read(parse("g (float[1] x) => (y) { y = custom.Mystery (x) }"))
    assert {each.filename for each in caught} == {__file__}
