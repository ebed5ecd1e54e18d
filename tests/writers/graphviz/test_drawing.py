import os
import re
import subprocess
import sys

import pytest

from examples.resnet import resnet
from exporter import draw, errors
from exporter.ir import Graph
from exporter.writers.graphviz import layout
from tests.support.needs import ROOT, program
from tests.support.pictures import look_at, parsed
from tests.support.samples import chain, dense, flat_convnet

STYLES = ["compact", "ports", "variables"]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.svg", b"<?xml"),
        ("a.PNG", b"\x89PNG"),
        ("图 1.Pdf", b"%PDF"),
        ("a.dot", b"digraph"),
        ("new/a.gv", b"digraph"),
    ],
)
def test_the_extension_picks_the_type(tmp_path, name, start):
    program("dot")
    draw(chain(1), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_notebook_gets_svg():
    program("dot")
    assert "<svg" in draw(chain(1))._repr_svg_()


def test_without_dot_only_dot_files_are_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    drawing = draw(chain(1), tmp_path / "a.dot")
    with pytest.raises(errors.MissingDependencyError, match="apt install graphviz"):
        draw(chain(1), tmp_path / "a.svg")
    assert [path.read_text() for path in tmp_path.iterdir()] == [drawing.source]


@pytest.mark.parametrize("graph", [chain(2500), dense(400, 60), dense(120, 30)], ids=repr)
def test_a_graph_too_big_is_refused_before_dot_runs(graph, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(errors.LimitError, match=r"depth.*cut"):
        draw(graph, tmp_path / "a.svg", style="variables")


def test_a_slow_layout_is_stopped(tmp_path, monkeypatch):
    (tmp_path / "dot").write_text(f"#!/bin/sh\necho $$ > {tmp_path}/pid\nexec sleep 60\n")
    (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(layout, "SECONDS", 1)
    with pytest.raises(errors.LimitError, match="no layout in 1 seconds"):
        draw(chain(1)).render("svg")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_failure_of_dot_leaves_the_old_file(tmp_path):
    program("dot")
    (tmp_path / "a.svg").write_text("old")
    with pytest.raises(errors.OutputError, match="Graphviz failed"):
        draw(chain(1), tmp_path / "a.svg", graph_attrs={"label": "<<b>unclosed>"})
    assert (tmp_path / "a.svg").read_text() == "old"


@pytest.mark.parametrize("style", STYLES)
def test_overrides_win_and_do_not_last(style):
    graph = flat_convnet(1)
    before = draw(graph, style=style).source
    drawing = draw(
        graph,
        style=style,
        direction="lr",
        edge_labels=False,
        graph_attrs={"label": 'Figure "1"', "nodesep": 1},
        node_attrs={"fillcolor": "pink"},
        edge_attrs={"color": "red"},
    )
    dot = parsed(drawing)
    assert (dot["rankdir"], dot["label"], dot["nodesep"]) == ("LR", 'Figure "1"', "1")
    assert {node["fillcolor"] for node in dot["objects"]} == {"pink"}
    assert {edge["color"] for edge in dot["edges"]} == {"red"}
    assert {label for _, _, label in look_at(drawing).edges} == {""}
    assert draw(graph, style=style).source == before


def test_the_source_is_the_same_in_every_process():
    code = (
        "from examples.resnet import resnet; from exporter import draw\n"
        f"for style in {STYLES}: print(ascii(draw(resnet(), style=style).source))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert printed.splitlines() == [ascii(draw(resnet(), style=style).source) for style in STYLES]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "a.jpeg"}, "extension of 'a.jpeg' must be one of svg, png"),
        ({"path": (1, 2)}, r"draw\(model, inputs=x\)"),
        ({"style": "fancy"}, "compact, ports, variables"),
        ({"direction": "down"}, "TB, LR"),
        ({"depth": -1}, "whole number"),
        ({"depth": "2"}, "whole number"),
        ({"node_attrs": "shape=box"}, "node_attrs must be a mapping"),
    ],
)
def test_a_wrong_argument_is_named_before_the_model_is_read(arguments, message):
    with pytest.raises(errors.UsageError, match=message):
        draw("absent.onnx", **arguments)


def test_an_empty_graph_is_refused():
    with pytest.raises(errors.UnsupportedModelError, match="nothing to draw"):
        draw(Graph())


@pytest.mark.parametrize("style", STYLES)
def test_a_font_reaches_all_the_text_of_nodes(style):
    program("dot")

    def fonts(**attrs):
        drawing = draw(flat_convnet(1), style=style, edge_labels=False, node_attrs=attrs)
        texts = re.findall(r"<text[^>]*>", drawing.render("svg").decode())
        sizes = [float(re.search(r'font-size="(.*?)"', each)[1]) for each in texts]
        return sizes, ['fill="red"' in each for each in texts]

    (usual, _), (sizes, are_red) = fonts(), fonts(fontsize=33, fontcolor="red")
    assert usual
    assert sizes == [3 * size for size in usual]
    assert all(are_red)


@pytest.mark.parametrize(
    ("given", "shown"),
    [("C:\\models\\", ["C:\\models\\"]), ("a\\\\", ["a\\"]), ("a\\nb\\\\n", ["a", "b\\n"])],
)
def test_a_backslash_that_starts_no_escape_is_text(given, shown):
    program("dot")
    others = {"tooltip": given, given: given}
    drawing = draw(chain(1), graph_attrs={"label": given}, node_attrs=others, edge_attrs=others)
    assert re.findall(r">([^<]*)</text>", drawing.render("svg").decode())[: len(shown)] == shown
