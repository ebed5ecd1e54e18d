"""Packs TensorBoard's own front end with the answers to its requests. `boot.js` unpacks them."""

from __future__ import annotations

import base64
import gzip
import html
import json
import re
import zipfile
from importlib.resources import files
from typing import Any

from exporter.analysis.costs.counting import count_costs
from exporter.analysis.metrics import metrics_of
from exporter.errors import MissingDependencyError
from exporter.ir import Graph, Mark
from exporter.ir.text import printable
from exporter.passes.inline import inline
from exporter.reporting import Warn
from exporter.writers.tensorboard.folding import fold_to_fit
from exporter.writers.tensorboard.graph_def import build_graph_def
from exporter.writers.tensorboard.grouping import dashboard_names
from exporter.writers.tensorboard.step_stats import PROFILE_TAG, tags_for

_SCRIPT_TAG = re.compile(r'<script src="index\.js[^"]*"></script>')
_FONT_FACE = re.compile(r"@font-face\s*\{[^}]*\}")
_GRAPHS_PLUGIN = {
    "enabled": True,
    "disable_reload": True,
    "remove_dom": False,
    "tab_name": "graphs",
    "loading_mechanism": {"type": "CUSTOM_ELEMENT", "element_name": "tf-graph-dashboard"},
}
_NO_NETWORK = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src data: blob: 'unsafe-inline' 'unsafe-eval'\">"
)
_CREDIT = """<!--
This page holds the front end of TensorBoard, under the licence above. The notices of the libraries
in it are inside its packed script. tbexport has left out its fonts, added a graph, and changed
where it looks for its data.
-->"""


def html_page(graph: Graph, warn: Warn) -> bytes:
    """Return a page that shows a graph, and needs no server and no network."""
    from tensorboard.version import VERSION

    shell, script, icons = _front_end()
    title = printable(graph.name) or "model"
    text, profile, first_mark = _graph_text(graph, warn)
    tags = {PROFILE_TAG: {"tag": PROFILE_TAG, "profile": True}} if profile else {}
    documents: dict[str, Any] = {
        "data/plugins_listing": {"graphs": _GRAPHS_PLUGIN},
        "data/environment": {"version": VERSION, "data_location": "", "window_title": title},
        "data/runs": [title],
        "data/experiments": [],
        "graphs/info": {title: {"run": title, "tags": tags, "run_graph": True}},
        "hparams/experiment": {"hparamInfos": [], "metricInfos": []},
        "hparams/session_groups": {"sessionGroups": []},
    }
    answers = {path: json.dumps(document) for path, document in documents.items()}
    answers |= {"icon_bundle.svg": icons, "graphs/graph": text, "graphs/run_metadata": profile}
    content = json.dumps({"script": script, "answers": answers, "marked": first_mark})
    # As base64, no text of the model's can be taken for markup.
    packed = base64.b64encode(gzip.compress(content.encode(), compresslevel=6, mtime=0)).decode()
    boot = files(__package__).joinpath("boot.js").read_text(encoding="utf-8")
    ours = f'<script id="packed" type="text/plain">{packed}</script><script>{boot}</script>'
    page = _SCRIPT_TAG.sub(lambda _: ours, _FONT_FACE.sub("", shell), count=1)
    return page.replace("<head>", f"{_CREDIT}<head>{_NO_NETWORK}", 1).encode()


def inline_frame(page: bytes) -> str:
    """Return markup that shows a page inside a notebook."""
    style = "width: 100%; height: 800px; border: 0"
    return f'<iframe style="{style}" srcdoc="{html.escape(page.decode())}"></iframe>'


def _graph_text(graph: Graph, warn: Warn) -> tuple[str, str, str | None]:
    """Return the GraphDef and any profile as the dashboard wants them, and the first mark."""
    flat = inline(graph)
    shown, names = fold_to_fit(flat, dashboard_names(flat), warn)
    graph_def = build_graph_def(shown, names, count_costs(shown, {}))
    # A cause comes before the weights that merely suffer from it.
    marked = sorted((n for n in shown.nodes if n.mark), key=lambda n: n.mark is Mark.NO_GRADIENT)
    tags = tags_for(shown, metrics_of(count_costs(shown, {})), names)
    return str(graph_def), str(tags.get(PROFILE_TAG, "")), names[marked[0]] if marked else None


def _front_end() -> tuple[str, str, str]:
    """Return TensorBoard's page, script and icons."""
    remedy = "Reinstall it, or export to a logdir and open that."
    try:
        with files("tensorboard").joinpath("webfiles.zip").open("rb") as stream:
            read = zipfile.ZipFile(stream).read
            shell, script, icons = map(read, ("index.html", "index.js", "icon_bundle.svg"))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise MissingDependencyError(f"This TensorBoard has no front end. {remedy}") from error
    if not _SCRIPT_TAG.search(shell.decode()):
        raise MissingDependencyError(f"We do not know this TensorBoard's front end. {remedy}")
    return shell.decode(), script.decode(), icons.decode()
