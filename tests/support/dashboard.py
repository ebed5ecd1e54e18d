"""Real TensorBoard in a real browser."""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

from tests.support.needs import program, require

_SCENE = "tf-graph-scene #root"
_PATIENCE = 120


@contextmanager
def tensorboard(logdir, *flags):
    """Start stock TensorBoard on a free port, and yield its address."""
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={logdir}", "--port=0"]
    command += ["--host=localhost", "--reload_interval=1", *flags]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=logdir) as server,
    ):

        def address():
            log.seek(0)
            text = log.read()
            assert server.poll() is None, text
            return re.search(r"http://localhost:\d+", text)

        try:
            yield eventually(address)[0]
        finally:
            server.terminate()


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    with require("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


def eventually(probe):
    """Return the first true result of a function."""
    deadline = time.monotonic() + _PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


class Dashboard:
    """The graph dashboard. Every step fails on a console error or a blank canvas."""

    def __init__(self, browser, address, width=1400, height=1000):
        self.address = address
        self.errors = []
        self.page = browser.new_page(viewport={"width": width, "height": height})
        self.page.on("pageerror", lambda error: self.errors.append(error.message))
        self.page.on("console", self._note)

    def _note(self, message):
        # Other plugins ask for resources that a logdir of graphs does not have.
        elsewhere = "Failed to load" in message.text and "/graphs/" not in message.location["url"]
        if message.type == "error" and not elsewhere:
            self.errors.append(message.text)

    def get(self, route):
        return self.page.request.get(f"{self.address}/data/{route}")

    def runs(self):
        return self.get("plugin/graphs/info").json()

    def open(self, run):
        """Draw a run. The dashboard draws the first that it is told of, so it is told of one."""
        eventually(lambda: self.runs().get(run))
        listed = {run: self.runs()[run]}  # A listing made while the run loaded may lack a part.
        self.page.unroute_all()
        self.page.route("**/plugin/graphs/info*", lambda route: route.fulfill(json=listed))
        self.page.goto("about:blank")
        self.page.goto(f"{self.address}/#graphs")
        self.wait_for(f"{_SCENE} g.node")

    def expand(self, scope):
        """Open a scope and those around it."""
        parts = scope.split("/")
        for depth in range(1, len(parts) + 1):
            box = self.node("/".join(parts[:depth]))
            self.wait_for(box)
            if not self.page.locator(f"{box}.expanded").count():
                self.page.locator(f"{box} > .nodeshape").first.dispatch_event("dblclick")
                self.wait_for(f"{box}.expanded g.node")

    def node(self, name):
        return f"{_SCENE} g.node[data-name={json.dumps(name)}]"

    def shown(self, kind=""):
        """Return the names of the nodes on the canvas, of a CSS class such as `.series`."""
        nodes = self.page.locator(f"{_SCENE} g.node{kind}:not(.bridge)")
        return set(nodes.evaluate_all("nodes => nodes.map(node => node.dataset.name)"))

    def edge_labels(self):
        return set(self.page.locator(f"{_SCENE} g.edge textPath").all_text_contents())

    def choose_tag(self, tag):
        self.page.locator("tf-graph-controls paper-dropdown-menu").last.click()
        self.page.locator("tf-graph-controls paper-item", has_text=tag).click()

    def colour_by(self, name):
        button = self.page.locator("tf-graph-controls paper-radio-button", has_text=name)
        eventually(lambda: button.get_attribute("disabled") is None)
        button.click()

    def fill(self, name):
        shape = self.page.locator(f"{self.node(name)} > .nodeshape .nodecolortarget").first
        return shape.evaluate("shape => shape.style.fill")

    def screenshot(self, path):
        self.page.wait_for_timeout(600)
        self.page.locator("tf-graph-scene").evaluate("scene => scene.fit()")
        self.page.wait_for_timeout(1000)
        self.page.screenshot(path=path)

    def wait_for(self, selector):
        eventually(lambda: self.page.locator(selector).count() or self.errors)
        assert self.errors == []

    def close(self):
        self.page.wait_for_timeout(400)  # An error can come at the end of an animation.
        self.page.close()
        assert self.errors == []
