"""Drawings as Graphviz itself understands them."""

import json
import subprocess
from dataclasses import dataclass
from xml.etree import ElementTree

from tests.support.needs import program

_SVG = "{http://www.w3.org/2000/svg}"


@dataclass
class Seen:
    """What an SVG shows. A node or cluster is its lines of text."""

    nodes: list[tuple[str, ...]]
    clusters: list[tuple[str, ...]]
    edges: list[tuple[str, str, str]]
    """The first line of each end, and the label."""


def look_at(drawing):
    program("dot")
    groups = {"node": [], "cluster": [], "edge": []}
    for group in ElementTree.fromstring(drawing.render("svg")).iter(f"{_SVG}g"):
        lines = tuple(filter(None, ((t.text or "").strip() for t in group.iter(f"{_SVG}text"))))
        groups.get(group.get("class"), []).append((group.findtext(f"{_SVG}title"), lines))
    names = {id: lines[0] if lines else "" for id, lines in groups["node"]}
    edges = [
        (*(names[end.partition(":")[0]] for end in ends.split("->")), " ".join(lines))
        for ends, lines in groups["edge"]
    ]
    return Seen([t for _, t in groups["node"]], [t for _, t in groups["cluster"]], edges)


def parsed(drawing):
    """Return the graph, `objects` and `edges` of a drawing, each with all its attributes."""
    command = [program("dot"), "-Tdot_json"]
    return json.loads(subprocess.check_output(command, input=drawing.source.encode()))


def labelled(drawing, text):
    """Return the attributes of the one node or cluster whose label holds this text."""
    (found,) = (each for each in parsed(drawing)["objects"] if f">{text}<" in each["label"])
    return found
