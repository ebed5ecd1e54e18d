"""The one-file page, opened as its reader would: from disk, or in a notebook's frame."""

import re
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

import exporter
from examples.resnet import resnet
from exporter.ir import GraphBuilder, Measurement
from tests.support.dashboard import Dashboard, eventually
from tests.support.page import LOOK, READY, Page, blocks, checked, firefox

ODD = "</script><img src=x onerror=alert(1)>"
AMBER, GREEN = "rgb(255, 224, 138)", "rgb(183, 235, 192)"


@pytest.fixture
def page(browser):
    opened = Page(browser)
    yield opened
    opened.close()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "图 1.html"


def changes():
    """Return a diff with a changed constant, a changed op and a node that is new."""
    after = blocks(scale=1e-5, activation="Tanh")
    after.graph.node[5].name = "/body/block1/act/Relu"
    extra = after.graph.node.add(op_type="Abs", name="/head/Abs", input=["2.3"], output=["y"])
    after.graph.output[0].name = extra.output[0]
    return exporter.diff(blocks(), after)


def test_it_opens_offline_with_scopes_search_and_attributes(page, path):
    exporter.draw(resnet(), path)
    assert re.fullmatch(r"stage\d/block\d", page.load(path)["selected"])
    assert f"{exporter.summary(resnet()).parameters:,}" in page.texts("#facts dd")
    page.page.keyboard.press("/")
    page.page.keyboard.type("stage2 conv float32 32x16x16")
    assert page.press("Enter")["selected"] == "stage2/block0/conv1/Conv"
    assert page.texts("#card .tensor b")[:2] == ["X", "W"]
    assert "strides[2, 2]" in page.texts("#card .setting")
    page.page.fill("#query", "64x10")
    assert page.press("Enter")["selected"] == "head/weight"
    assert "stage2/block0/conv1/Conv" not in page.shown()


def test_it_opens_at_the_marks(page, path):
    result = changes()
    exporter.draw(result.graph, path)
    look = page.load(path)
    assert page.texts("#verdict b") == [result.verdict]
    assert page.texts("#findings .faint") == [each.text for each in result.findings]
    assert page.texts("#legend .chip") == ["~ changed", "+ added"]
    for finding in result.findings:
        drawn = (GREEN, "+") if finding.kind == "added" else (AMBER, "~")
        assert (look["selected"], look["fill"], look["sign"]) == (finding.path, *drawn)
        assert finding.text in page.texts("#card .reason")[0]
        look = page.press("n")
    assert page.press("p")["selected"] == result.findings[-1].path
    assert "body/block2/act/Constant" in [each.path for each in result.findings]


def test_the_table_and_the_graph_are_one(page, path):
    graph = exporter.read(blocks(widths=(4, 64, 16)))
    for node in graph.nodes:
        if node.op == "MatMul":
            node.measurement = Measurement(900 if "block0" in node.scope else 50, 1)
    exporter.draw(graph, path, depth=2)
    page.page.goto(path.as_uri())
    page.wait_for(READY)

    def order():
        return re.findall(r"block\d", " ".join(page.texts("#table [role=treeitem]")))

    def fill(name):
        shape = page.page.locator(f"{page.node(name)} > .nodeshape > rect")
        return shape.evaluate("shape => getComputedStyle(shape).fill")

    assert page.page.input_value("#colour") == "time"
    assert fill("body/block0") != fill("body/block1") == fill("body/block2")
    page.page.get_by_role("button", name="MACs").click()  # They are 16, 256 and 1,024.
    page.wait_for(READY)
    assert order() == ["block2", "block1", "block0"]
    assert len({fill(f"body/block{at}") for at in range(3)}) == 3
    page.page.locator(f"{page.node('body/block2')} > .nodeshape > rect").click()
    assert page.look()["selected"] == "body/block2"
    assert "block2" in page.texts("#table [aria-selected=true]")[0]
    assert "MACs1.02 k79%" in page.texts("#card .figure")
    assert "dense1.02 k100%" in page.texts("#card .figure")
    page.page.focus("#table")
    assert page.press("ArrowDown", "ArrowRight", "ArrowDown")["selected"] == "body/block1/dense"
    page.page.locator(f"{page.node('body/block1/dense')} > .nodeshape > rect").dblclick()
    page.look()
    assert "body/block1/dense/MatMul" in page.shown()
    assert any("MatMul" in row for row in page.texts("#table [role=treeitem]"))


def test_a_dark_notebook_shows_it_and_odd_text_stays_text(page, path):
    builder = GraphBuilder(ODD)
    node = builder.node(ODD, "编码器", (ODD,), [builder.input(ODD)], attrs={ODD: ODD})
    builder.output("y", node.add_output("float32", (2, 3)))
    drawing = exporter.draw(builder.graph, style="interactive")
    assert drawing._repr_svg_() is None
    path.write_text(drawing._repr_html_(), encoding="utf-8")
    page.page.emulate_media(color_scheme="dark")
    page.page.goto(path.as_uri())
    frame = page.page.frame_locator("iframe")
    frame.locator("#query").fill("编码")
    frame.locator("#results [role=option]").click()
    eventually(lambda: frame.locator(READY).count() or page.errors)
    assert frame.locator("h1").text_content() == ODD
    assert frame.locator("#card .setting").text_content() == ODD * 2
    label = frame.locator("g.node[data-selected] > .nodelabel")
    assert label.text_content() == "编码器"
    ink = label.evaluate("label => getComputedStyle(label).fill")
    assert min(map(int, re.findall(r"\d+", ink))) > 200


def test_memory_has_its_plot_and_its_fullest_scopes(page, path):
    result = exporter.memory(blocks(widths=(4, 64, 256)), fits="1MB")
    result.save(path)
    assert page.load(path)["selected"] == "body/block2/dense"
    assert page.texts("#verdict b") == str(result).split("\n")[:1]
    assert page.texts("#findings b") == [each["name"] for each in result.to_dict()["scopes"]]
    assert page.page.locator("#plot img").evaluate("image => image.naturalWidth") > 0


def test_it_works_in_firefox(tmp_path, path):
    result = changes()
    exporter.draw(result.graph, path)
    with firefox(tmp_path) as browser:
        browser.navigate(path.as_uri())
        for finding in result.findings:
            eventually(lambda: browser.find_elements("css selector", READY))
            look = checked(browser.execute_script(f"return ({LOOK})()", sandbox=None))
            assert look["selected"] == finding.path
            assert look["fill"] == (GREEN if finding.kind == "added" else AMBER)
            browser.find_element("id", "findings").send_keys("n")


def test_a_model_without_a_command_is_served(browser, tmp_path):
    (tmp_path / "model").write_bytes(resnet().SerializeToString())
    command = [sys.executable, "-m", "exporter", tmp_path / "model", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            board = Dashboard(browser, address)
            board.page.goto(address)
            board.wait_for(READY)
            assert board.page.title() == "model"
            board.close()
            with pytest.raises(HTTPError, match="404"):
                urlopen(Request(address, headers={"Host": "another.example"}))
        finally:
            server.terminate()
    assert server.returncode == 0
