"""What the one-file page holds. `tests/browser` has what it looks like."""

import numpy as np
import onnx
import pytest

import exporter
from exporter.errors import ExportWarning, UsageError
from exporter.ir import GraphBuilder, Mark, Tensor
from tests.support import samples
from tests.support.needs import require
from tests.support.page import blocks, contents


def page_of(model, **arguments):
    return contents(exporter.draw(model, style="interactive", **arguments).render("html"))


def by_id(page):
    return {item["id"]: item for item in page["items"]}


def opened(page):
    return {page["items"][at]["id"] for at in page["open"]}


def test_equal_models_are_named_and_nothing_is_coloured(tmp_path):
    paths = [tmp_path / folder / "model.onnx" for folder in ("old", "new")]
    for path in paths:
        path.parent.mkdir()
        onnx.save(blocks(), path)
    page = page_of(exporter.diff(*paths).graph)
    assert page["sides"] == [["Before", "old/model.onnx"], ["After", "new/model.onnx"]]
    assert page["verdict"].startswith("No differences.")
    assert (page["isGood"], page["findings"], page["marks"], page["colour"]) == (True, [], {}, "")


def test_findings_keep_their_own_nodes_where_paths_are_the_same():
    before, after = samples.chain(6), samples.chain(6)
    for graph in (before, after):
        for at, node in enumerate(graph.nodes[1:7]):
            node.outputs[0].shape = (at,)
    after.nodes[2].attrs["alpha"], after.nodes[5].attrs["alpha"] = 1, 2
    page = page_of(exporter.diff(before, after).graph)
    found = [page["items"][each["item"]] for each in page["findings"]]
    assert [(x["id"], x["settings"]["alpha"]) for x in found] == [("Relu_2", "1"), ("Relu_5", "2")]


def test_a_diff_has_the_figures_of_the_second_model():
    page = page_of(exporter.diff(blocks((8, 8, 8)), blocks((8, 8))).graph)
    assert ["Parameters", "128"] in page["facts"]
    assert "removed" in {page["items"][each["item"]]["mark"] for each in page["findings"]}


@pytest.mark.parametrize("options", [{"weights": True}, {"layers": True}])
def test_every_finding_of_a_diff_is_listed(options):
    result = exporter.diff(blocks((8, 8, 8)), blocks((8, 4)), **options)
    page = page_of(result.graph)
    for finding, listed in zip(result.findings, page["findings"], strict=True):
        assert finding.text in listed["text"]
        assert listed["item"] is None or page["items"][listed["item"]]["mark"] in page["marks"]


def test_a_comparison_opens_where_the_models_part(tmp_path):
    require("onnxruntime")
    for name, scale in (("a", 0.5), ("b", 0.75)):
        onnx.save(blocks(scale=scale), tmp_path / f"{name}.onnx")
    result = exporter.compare(tmp_path / "a.onnx", tmp_path / "b.onnx", np.ones((1, 8), "f"))
    page = page_of(result.graph)
    assert page["sides"] == [["A", "a.onnx"], ["B", "b.onnx"]]
    assert page["items"][page["focus"]]["id"] == "body/block2/act/Mul"
    assert [each["text"] for each in page["findings"]] == [each.text for each in result.findings]
    assert {page["items"][each["item"]]["mark"] for each in page["findings"]} == {"diverges"}


def test_a_nan_is_explained_in_the_words_of_its_warning():
    torch = require("torch")
    with pytest.warns(ExportWarning) as caught:
        page = page_of(lambda x: x.log() + 1, inputs=-torch.ones(1, 2), values=True)
    (finding,) = page["findings"]
    for text in (finding["text"], str(caught[0].message)):
        assert "is the first op to produce NaN." in text
    assert __file__ not in finding["text"]
    assert page["items"][page["focus"]]["figures"]["values"] == [0, "not finite"]


def test_a_logged_diff_still_says_why(tmp_path):
    exporter.export_to_tensorboard(exporter.diff(blocks(), blocks(scale=1e-5)).graph, tmp_path)
    (finding,) = page_of(tmp_path)["findings"]
    assert "[0.5] -> float32 scalar [1e-05]" in finding["text"]


def test_depth_open_and_cost_choose_the_first_view():
    assert opened(page_of(blocks())) == {"body", "body/block0"}
    assert opened(page_of(blocks(), depth=1)) == set()
    assert opened(page_of(blocks(), depth=3)) == {"body", *(f"body/block{x}" for x in range(3))}
    page = page_of(blocks(), open="block1/act", cost="weight_bytes")
    assert (opened(page), page["colour"]) == ({"body/block1/act"}, "weight_bytes")
    assert by_id(page)["body/block1"]["figures"]["weight_bytes"][0] >= 8 * 8 * 4


def test_an_overlay_colours_it():
    page = page_of(blocks(), overlay={"body/block1": 0.7})
    assert page["colour"] == "overlay"
    assert by_id(page)["body/block1"]["figures"]["overlay"] == [0.7, "0.7"]
    page = page_of(blocks(), overlay={"body/block1": "frozen"})
    assert by_id(page)["body/block1/dense"]["figures"]["overlay"][1] == "frozen"


def test_a_loop_is_where_the_dashboard_puts_it():
    assert by_id(page_of(samples.while_loop()))["loop/(loop)"]["kind"] == "op"


def test_a_graph_that_is_folded_keeps_its_figures_and_its_findings(monkeypatch):
    monkeypatch.setattr("exporter.writers.tensorboard.folding.MOST_NODES", 6)
    with pytest.warns(ExportWarning, match="depth 2"):
        page = page_of(exporter.diff(blocks(), blocks(scale=2)).graph)
    focus = page["items"][page["focus"]]
    assert (focus["id"], focus["mark"], focus["figures"]["macs"][0]) == (
        "body/block2",
        "changed",
        64,
    )


def test_another_style_is_refused(tmp_path):
    with pytest.raises(UsageError, match="interactive"):
        exporter.draw(blocks(), tmp_path / "a.html", style="ports")


def test_the_memory_of_a_live_model_adds_up_and_computes_nothing():
    torch = require("torch")
    model = torch.nn.Sequential(torch.nn.Linear(8, 1024), torch.nn.Linear(1024, 2, bias=False))
    rows = torch.ones(1, 8).expand(1 << 32, 8)  # A real pass would take 17 TB.
    result = exporter.memory(model, rows)
    items = by_id(contents(result.render("html")))
    assert items[""]["figures"]["peak"][0] == result.peak_bytes
    assert items["1"]["figures"]["weights"][0] == 1024 * 2 * 4


def test_it_has_the_licence_and_no_home_directory(tmp_path, monkeypatch):
    (tmp_path / "alice/project/.git").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    monkeypatch.chdir(tmp_path)
    for file, shown in [("project/src/net.py", "src/net.py"), ("notes/net.py", "net.py")]:
        graph = samples.chain(1)
        graph.nodes[1].source, graph.nodes[1].mark = f"{tmp_path}/alice/{file}:7", Mark.DEAD
        page = exporter.draw(graph, source_url="https://example.org/{path}#{line}").render("html")
        source = by_id(contents(page))["Relu"]["source"]
        assert source == [f"{shown}:7", f"https://example.org/{shown}#7"]
        assert "alice" not in str(contents(page))
        assert b"The TensorFlow Authors" in page
        assert b"Apache License" in page
        assert len(page) < 2e6


@pytest.mark.parametrize("source", ["C:\\Users\\alice\\net.py:7", "../alice/net.py:7"])
def test_no_setting_or_message_shows_the_home_directory(tmp_path, monkeypatch, source):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    builder, path = GraphBuilder(f"{tmp_path}/alice/model"), f"{tmp_path}/alice/图.txt"
    attrs = {"error": f"No such file: {path!r}", "files": (path,), "url": f"file://{path}"}
    attrs["value"] = Tensor("string", (), (path.encode(),))
    node = builder.node("load", inputs=[builder.input("x", "int8", (2,))], attrs=attrs)
    node.source = source
    builder.output("y", node.add_output("int8", (2,)))
    drawing = exporter.draw(builder.graph)
    for text in (str(contents(drawing.render("html"))), drawing.source):
        assert ("~/" in text, "net.py:7" in text, "alice" in text) == (True, True, False)
