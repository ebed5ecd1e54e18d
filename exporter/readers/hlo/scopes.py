"""From the names that a framework gives ops, such as `jit(f)/jvp(Net)/Dense_0/add`, to scopes."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import lru_cache

from exporter import limits
from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.ir.graph import common_scope

_BACKWARD = "gradients"
_PIECE = re.compile(r"[()\[\]/;]|[^()\[\]/;]+")
_TRANSFORM = re.compile(r"(\w+)\((.*)\)", re.DOTALL)
_BODY = re.compile(r"body|cond|body_pred|branch_\d+_fun")
"""What JAX puts after the name of a loop or a branch, for the ops inside it."""


@lru_cache(maxsize=4096)
def path_of(name: str) -> Scope:
    """Return an op's scopes and then its own name, which may be empty."""
    *scopes, last = _segments(name)
    if scopes and scopes[0].startswith(("jit(", "pjit(", "pmap(", "xla_computation(")):
        del scopes[0]
    found = [each for scope in scopes if scope != "jit(main)" for each in _unwrapped(scope, 0)]
    return (*found, "".join(_unwrapped(last.partition("[")[0], 0)[-1:]))


def _segments(name: str) -> list[str]:
    """Split at the slashes that are in no brackets. Of merged ops' names, take the first."""
    segments: list[list[str]] = [[]]
    depth = 0
    for piece in _PIECE.findall(name):
        depth += (piece in "([") - (piece in ")]")
        if piece == ";" and depth <= 0:
            break
        if piece == "/" and depth <= 0:
            segments.append([])
        else:
            segments[-1].append(piece)
    return ["".join(each) for each in segments]


def _unwrapped(segment: str, depth: int) -> list[str]:
    """Take a scope out of its transforms, as in `vmap(jvp(Net))`. An einsum's equation is none."""
    limits.NESTING.check(depth)
    if found := _TRANSFORM.fullmatch(segment):
        inner = [name for each in _segments(found[2]) for name in _unwrapped(each, depth + 1)]
        return [_BACKWARD, *inner] if found[1] == "transpose" else inner
    return [segment] if segment and "->" not in segment else []


def scope_within(path: Scope, holder: Scope) -> Scope:
    """Return an op's scope inside the op that holds it. Its path may start at either one's root."""
    shared = len(common_scope([path[:-1], holder]))
    is_in_body = 0 < shared == len(holder) < len(path) - 1 and _BODY.fullmatch(path[shared])
    return path[shared + bool(is_in_body) : -1]


def join_readers(graph: Graph, unnamed: set[Node]) -> None:
    """Move each op or constant that has no name to the scope of its readers, in place."""
    scopes: defaultdict[Node, list[Scope]] = defaultdict(list)
    for node in reversed(graph.nodes):
        if node in unnamed and node in scopes:
            node.scope = common_scope(scopes[node])
        if node.kind is not NodeKind.INPUT:
            for producer in node.producers():
                scopes[producer].append(node.scope)
