"""The one-file page, opened as its reader would: from disk, or in a notebook's frame."""

import base64
import gzip
import json
import re
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

import exporter
from examples.resnet import resnet
from exporter.errors import UsageError
from exporter.ir import GraphBuilder, Mark, Measurement, Tensor
from tests.support.dashboard import Dashboard, eventually

ODD = "</script><img src=x onerror=alert(1)>"


def net(mark=None, source=None):
    builder = GraphBuilder(ODD)
    x = builder.input("x", "float32", (2, 3))
    for scope in [("encoder", "first"), ("encoder", "second"), ("head",)]:
        for op in ("mul", "tanh"):
            node = builder.node(op, op, scope, [x], attrs={"note": ODD})
            node.source, x = source, node.add_output("float32", (2, 3))
    builder.graph.nodes[4].mark = mark
    builder.output("y", x)
    return builder.graph


@pytest.fixture
def opened(browser, tmp_path):
    board, requests = Dashboard(browser, ""), []
    board.page.on("request", lambda request: requests.append(request.url))
    board.page.on("dialog", lambda dialog: board.errors.append(dialog.message))

    def open_page(graph):
        exporter.draw(graph, tmp_path / "图 1.html")
        board.page.goto((tmp_path / "图 1.html").as_uri())
        board.wait_for(board.node("encoder"))
        return board

    yield open_page
    board.close()
    assert [url for url in requests if not url.startswith(("file:", "blob:", "data:"))] == []


def test_it_opens_offline_with_scopes_search_and_attributes(opened):
    board = opened(net())
    assert board.page.locator(board.node("encoder")).is_visible()
    board.expand("encoder/first")
    board.page.locator("tf-graph-node-search input").fill("head/mul")
    board.page.locator("tf-graph-node-search #search-match").first.click()
    board.wait_for(board.node("head/mul"))
    eventually(lambda: ODD in "".join(board.page.locator(".attr-right").all_text_contents()))


def test_it_opens_at_the_marks(opened):
    board = opened(net(Mark.NOT_FINITE))
    board.wait_for(board.node("encoder/second/tanh"))
    eventually(lambda: board.fill("encoder/second/tanh") != board.fill("encoder/second/mul"))
    assert "encoder/first/mul" not in board.shown()


def test_a_notebook_shows_it_in_a_frame(browser, tmp_path):
    drawing = exporter.draw(net(), style="interactive")
    assert drawing._repr_svg_() is None
    (tmp_path / "notebook.html").write_text(drawing._repr_html_(), encoding="utf-8")
    board = Dashboard(browser, "")
    board.page.goto((tmp_path / "notebook.html").as_uri())
    box = board.page.frame_locator("iframe").locator(board.node("encoder"))
    eventually(lambda: box.is_visible() or board.errors)
    board.close()


def test_it_has_the_licence_and_no_home_directory(tmp_path, monkeypatch):
    (tmp_path / "alice/project/.git").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    monkeypatch.chdir(tmp_path)
    for file, shown in [("project/src/net.py", "src/net.py"), ("notes/net.py", "net.py")]:
        page = exporter.draw(net(source=f"{tmp_path}/alice/{file}:7")).render("html").decode()
        packed = re.search(r'id="packed"[^>]*>([^<]*)', page)[1]
        content = gzip.decompress(base64.b64decode(packed)).decode()
        assert f'\\"{shown}:7' in content
        assert "/alice" not in content
        assert "The TensorFlow Authors" in page
        assert "Apache License" in page


@pytest.mark.parametrize("arguments", [{"depth": 2}, {"cost": "macs"}, {"style": "ports"}])
def test_what_it_cannot_show_is_refused(tmp_path, arguments):
    with pytest.raises(UsageError, match="interactive"):
        exporter.draw(net(), tmp_path / "a.html", **arguments)


def test_a_model_without_a_command_is_served(browser, tmp_path):
    (tmp_path / "model").write_bytes(resnet().SerializeToString())
    command = [sys.executable, "-m", "exporter", tmp_path / "model", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            board = Dashboard(browser, address)
            board.page.goto(address)
            board.wait_for("tf-graph-scene #root g.node")
            board.close()
            with pytest.raises(HTTPError, match="404"):
                urlopen(Request(address, headers={"Host": "another.example"}))
        finally:
            server.terminate()
    assert server.returncode == 0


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
    packed = re.search(r'id="packed"[^>]*>([^<]*)', drawing.render("html").decode())[1]
    answers = json.loads(gzip.decompress(base64.b64decode(packed)))["answers"]
    for text in ("".join(answers.values()), drawing.source):
        assert ("~/" in text, "net.py:7" in text, "alice" in text) == (True, True, False)


def test_a_profile_colours_it(opened):
    graph = net()
    for node in graph.nodes[1:-1]:
        node.measurement = Measurement(1000 if node.scope == ("head",) else 1, output_bytes=1)
    board = opened(graph)
    board.choose_tag("profile")
    board.colour_by("Compute time")
    eventually(lambda: board.fill("head") == "rgb(251, 106, 74)")  # The top of the scale.
