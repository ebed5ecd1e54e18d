"""Names for the variables and tables that a function captured, live or saved."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from exporter.ir import Node, NodeKind, Scope
from exporter.readers.toolkit.scopes import split_path

_UNNAMED = re.compile(r"(Variable(_\d+)?|resource)?")
_INDEX = re.compile(r"/(?=\d+(/|$))")


def mark_resource(node: Node) -> None:
    """Keep the placeholder of a captured table, iterator or asset from passing for an input."""
    node.op, node.kind = "CapturedResource", NodeKind.BUFFER
    node.outputs[0].name = "resource"


def name_by_paths(paths: Mapping[Node, Scope]) -> None:
    """Name what has no name after the attributes that lead to it, and tell namesakes apart."""
    uses = Counter(node.outputs[0].name for node in paths)
    for node, path in paths.items():
        value = node.outputs[0]
        name = split_path(value.name or "")[1]
        scope, attribute = split_path(_INDEX.sub(".", "/".join(path)))
        if path and _UNNAMED.fullmatch(name):
            value.name = "/".join((*scope, attribute))
        elif scope and uses[value.name] > 1:
            value.name = "/".join((*scope, name))
