"""Our Mermaid, parsed and drawn by Mermaid itself with its default limits."""

import sys
from pathlib import Path

import pytest

import exporter
from examples.resnet import resnet
from exporter.errors import LimitError
from exporter.ir import Category, GraphBuilder
from tests.support.needs import missing
from tests.support.pictures import look_at

SCRIPT = Path(sys.prefix, "mermaid/node_modules/mermaid/dist/mermaid.min.js")
DRAW = """async (source) => {
    document.body.innerHTML = (await mermaid.render("chart", source)).svg;
    const texts = (kind) => [...document.querySelectorAll(kind)].map(
        (each) => each.textContent.replace(/\\s/g, ""));
    const edges = document.querySelectorAll(".flowchart-link").length;
    return {nodes: texts("g.node"), clusters: texts("g.cluster"), edges};
}"""
NAMES = [
    *("end", 'a"b', "<b>x</b>", "`tick`", "*star*", "_under_", "__init__", "1. one", "# two"),
    *("%% three", "a;b#35;", "&amp;", "$$x$$", "fa:fa-car", "a|b-->c", "direction LR", "图 层"),
    *("[a](b)", "www.example.org", "back\\nslash", "- four", "style a:#fff;"),
]


@pytest.fixture(scope="module")
def mermaid(browser):
    if not SCRIPT.exists():
        missing("Mermaid")
    page = browser.new_page()
    page.add_script_tag(path=SCRIPT)
    return lambda drawing: page.evaluate(DRAW, drawing.render("mmd").decode())


def layers(scopes):
    builder = GraphBuilder()
    x = builder.input("x", "float32", (1, 2))
    for width, scope in enumerate(scopes):
        node = builder.node(f"op{width}", "", scope, [x], category=Category.MATMUL)
        x = node.add_output("float32", (1, width + 3))
    builder.output("y", x)
    return builder.graph


def test_it_has_the_boxes_of_the_compact_drawing(mermaid):
    drawing = exporter.draw(resnet())
    drawn, expected = mermaid(drawing), look_at(drawing)
    boxes = ["".join(lines).replace(" ", "") for lines in expected.nodes if lines]
    assert sorted(drawn["nodes"]) == sorted(boxes)
    assert len(drawn["clusters"]) == len(expected.clusters)
    assert drawn["edges"] == len([edge for edge in expected.edges if edge[1]])


def test_odd_names_stay_text(mermaid):
    drawn = mermaid(exporter.draw(layers([(name,) for name in NAMES]), depth=1))
    expected = {f"{name}op{index}".replace(" ", "") for index, name in enumerate(NAMES)}
    assert expected - set(drawn["nodes"]) == set(), drawn["nodes"]


def test_it_needs_no_graphviz_and_names_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    graph = layers([(f"block{index // 20}", f"layer{index}") for index in range(600)])
    exporter.draw(graph, tmp_path / "a.mmd")
    assert 0 < (tmp_path / "a.mmd").read_text().count("-->") <= 500
    with pytest.raises(LimitError, match="500 edges that Mermaid draws"):
        exporter.draw(graph, tmp_path / "b.mmd", depth=9)
