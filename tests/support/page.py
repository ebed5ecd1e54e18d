"""The one-file page: what it holds, and what a browser makes of it."""

import base64
import gzip
import json
import re
from contextlib import contextmanager
from os.path import realpath

import numpy as np
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array

from tests.support.dashboard import Dashboard
from tests.support.needs import program, require

READY = "#graph[aria-busy=false]"
SCENE = "document.querySelector('tf-graph').$.scene.shadowRoot"
LOOK = f"""() => {{
    const all = (selector) => [...{SCENE}.querySelectorAll(selector)];
    const view = all("#svg")[0].getBoundingClientRect();
    const [selected] = all("g.node[data-selected]");
    const box = selected.querySelector(".nodecolortarget").getBoundingClientRect();
    const end = (edge, isLast) => {{
        const path = edge.querySelector("path");
        return path.getPointAtLength(isLast ? path.getTotalLength() : 0)
            .matrixTransform(path.getScreenCTM());
    }};
    const gaps = all("g.edge").map((edge) => {{
        const {{ adjoiningMetaedge, metaedge }} = edge.__data__.label;
        if (!adjoiningMetaedge) return 0;
        const a = end(edge, !metaedge.inbound);
        const b = end(adjoiningMetaedge.edgeGroup.node(), metaedge.inbound);
        return Math.hypot(a.x - b.x, a.y - b.y);
    }});
    const texts = all("#root text").filter((text) => text.getBoundingClientRect().width);
    return {{
        selected: selected.dataset.name,
        fill: getComputedStyle(selected.querySelector(".nodecolortarget")).fill,
        sign: selected.querySelector(":scope > .sign")?.textContent ?? null,
        is_in_view: box.left >= view.left && box.right <= view.right
            && box.top >= view.top && box.bottom <= view.bottom,
        smallest_label: Math.min(...texts.map(
            (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)),
        widest_gap: Math.max(0, ...gaps),
    }};
}}"""
"""The selection as it is drawn, and the widest gap in an edge where it enters a scope."""


def contents(page):
    """Return the data of a page, given its bytes."""
    packed = re.search(rb'id="contents"[^>]*>([^<]*)', page)[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def blocks(widths=(8, 8, 8), scale=0.5, activation="Relu"):
    """Return an ONNX model of named blocks. The last has the scale, the second the activation."""
    nodes, weights, last, size = [], [], "x", widths[0]
    for at, width in enumerate(widths):
        factor = np.float32(scale if at == len(widths) - 1 else 0.5)
        weights.append(from_array(np.full((size, width), 0.25, np.float32), f"w{at}"))
        steps = [
            ("dense/MatMul", [last, f"w{at}"], {}),
            (f"act/{activation if at == 1 else 'Relu'}", [f"{at}.0"], {}),
            ("act/Constant", [], {"value": from_array(factor)}),
            ("act/Mul", [f"{at}.1", f"{at}.2"], {}),
        ]
        for step, (name, inputs, attrs) in enumerate(steps):
            path, op = f"/body/block{at}/{name}", name.partition("/")[2]
            nodes.append(helper.make_node(op, inputs, [f"{at}.{step}"], path, **attrs))
        last, size = f"{at}.3", width
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, width])
        for name, width in (("x", widths[0]), (last, size))
    )
    graph = helper.make_graph(nodes, "net", [x], [y], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


class Page(Dashboard):
    """A page in Chromium. Any request to a network, and any dialog, is an error."""

    def __init__(self, browser):
        super().__init__(browser, "", width=1280, height=800)
        self.page.on("dialog", lambda dialog: self.errors.append(dialog.message))
        self.page.on("request", self._request)

    def _request(self, request):
        if not request.url.startswith(("file:", "blob:", "data:")):
            self.errors.append(request.url)

    def load(self, path):
        self.page.goto(path.as_uri())
        return self.look()

    def look(self):
        """Return how the selection is drawn, which must be readable and joined up."""
        self.wait_for(READY)
        return checked(self.page.evaluate(LOOK))

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        return self.look()

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()


def checked(look):
    assert look["is_in_view"], look
    assert look["smallest_label"] >= 9, look
    assert look["widest_gap"] < 1, look
    return look


@contextmanager
def firefox(folder):
    """Playwright drives only its own build of Firefox, so this is Mozilla's driver."""
    path, driver = program("firefox-esr", "firefox"), require("marionette_driver.marionette")
    files = {"workspace": str(folder), "gecko_log": str(folder)}
    browser = driver.Marionette(bin=realpath(path), headless=True, port=0, **files)
    try:
        browser.start_session()
        browser.set_window_rect(width=1280, height=900)
        yield browser
    finally:
        browser.cleanup()
