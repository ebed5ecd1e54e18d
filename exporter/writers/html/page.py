"""Packs the panel, a model's contents and TensorBoard's own graph into one file."""

from __future__ import annotations

import base64
import gzip
import html
import json
import re
import zipfile
from functools import cache
from importlib.resources import files
from typing import Any

from exporter.errors import MissingDependencyError

_LAYOUT = {
    r"width:60,maxLabelWidth:52": "width:92,maxLabelWidth:84",
    r"\[1,200\]\)\.range\(\[15,60\]": "[1,200]).range([23,23]",
    r"width:15,height:6,radius:3,labelOffset:-8": "width:68,height:14,radius:3,labelOffset:0",
    r"bridge:\{width:20,height:20": "bridge:{width:20,height:2",
    r"meta:\{nodeSep:5,rankSep:25": "meta:{nodeSep:9,rankSep:19",
    r"(minimap:\{size:150\}\},[\w$]+)=140": r"\1=0",  # What is kept free beside each scope.
}
"""Sizes in TensorBoard's script, and ours, which leave room for a whole name and a figure."""
_NEXT_BUNDLE = re.compile(r'(?s)\("tf-graph-dashboard"\).*?\n(?=\(\(\)=>\{)')
_LICENCE = re.compile(r"(?s)<!--.*?-->")
_PAGE = """<!doctype html>{licence}<!--
This page holds part of TensorBoard's front end, under the licence above. The notices of the
libraries in it are inside its packed script. tbexport has changed the sizes of its boxes.
-->
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src data: blob: 'unsafe-inline' 'unsafe-eval'">
<meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<style>{css}</style>
<script type="importmap">{modules}</script>
</head><body>{body}
<script id="scene" type="text/plain">{scene}</script>
<script id="contents" type="text/plain">{contents}</script>
<script id="tensorboard" type="text/plain">{tensorboard}</script>
<script type="module">import "panel/main.js";</script>
</body></html>
"""  # noqa: E501


def html_page(contents: dict[str, Any]) -> bytes:
    """Return a page that needs no server and no network."""
    panel = {x.name: x.read_bytes() for x in files(__package__).joinpath("panel").iterdir()}
    modules = {
        f"panel/{name}": f"data:text/javascript;base64,{base64.b64encode(code).decode()}"
        for name, code in sorted(panel.items())
        if name.endswith(".js")
    }
    licence, script = _front_end()
    return _PAGE.format(
        licence=licence,
        css=panel["panel.css"].decode(),
        modules=json.dumps({"imports": modules}),
        body=panel["index.html"].decode(),
        scene=panel["scene.css"].decode(),
        contents=_packed(json.dumps(contents, separators=(",", ":"), allow_nan=False)),
        tensorboard=script,
    ).encode()


def inline_frame(page: bytes) -> str:
    """Return markup that shows a page inside a notebook."""
    style = "width: 100%; height: 800px; border: 0"
    return f'<iframe style="{style}" srcdoc="{html.escape(page.decode())}"></iframe>'


def _packed(text: str) -> str:
    """As base64, no text of the model's can be taken for markup."""
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


@cache
def _front_end() -> tuple[str, str]:
    """Return TensorBoard's licence, and the packed part of its script that has the graph."""
    remedy = "Reinstall it, or export to a logdir and open that."
    try:
        with files("tensorboard").joinpath("webfiles.zip").open("rb") as stream:
            read = zipfile.ZipFile(stream).read
            shell, script = read("index.html").decode(), read("index.js").decode()
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise MissingDependencyError(f"This TensorBoard has no front end. {remedy}") from error
    licence, rest = _LICENCE.search(shell), _NEXT_BUNDLE.search(script)
    if not (licence and rest):
        raise MissingDependencyError(f"We do not know this TensorBoard's front end. {remedy}")
    script = script[: rest.end()]  # What follows is the application around the dashboards.
    for theirs, ours in _LAYOUT.items():
        script = re.sub(theirs, ours, script, count=1)
    return licence[0], _packed(script)
