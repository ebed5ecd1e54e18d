"""The parameters that one token uses in a mixture of experts.

Experts are weights in a scope of that name: numbered layers, or stacked along their first axis.
Their router is the op beside them that picks the indices of a few out of that many.
"""

from __future__ import annotations

import re
from collections import defaultdict

from exporter.analysis.costs.counting import Costs
from exporter.ir import Category, Node, Scope

_EXPERTS = re.compile(r"((local|routed|moe)_)?experts", re.IGNORECASE)
_NUMBERED = re.compile(r"(expert_?)?\d+", re.IGNORECASE)


def idle_parameters(costs: Costs) -> int | None:
    """Return those of the experts that a token is not sent to, or `None` if that is not known."""
    blocks: dict[Scope, list[Node]] = defaultdict(list)
    depths = {scope: _depth(scope) for scope in {node.scope for node in costs.flat.nodes}}
    if not any(depths.values()):
        return None
    for node, cost in costs.of.items():
        if cost.parameters and (depth := depths.get(node.scope)):
            blocks[node.scope[:depth]].append(node)
    routers: dict[Scope, list[Node]] = {scope[:-1]: [] for scope in blocks}
    for node in costs.flat.nodes:
        if node.category is Category.REDUCTION:
            for depth in range(len(node.scope) + 1):
                routers.get(node.scope[:depth], []).append(node)
    idle = 0
    for scope, weights in blocks.items():
        count = _expert_count(weights, len(scope))
        picks = (_picks(each, count) for each in reversed(routers[scope[:-1]]))
        if not (chosen := next(filter(None, picks), None)):
            return None
        idle += sum(costs.of[each].parameters for each in weights) * (count - chosen) // count
    return idle or None


def _depth(scope: Scope) -> int:
    return next((at + 1 for at, name in enumerate(scope) if _EXPERTS.fullmatch(name)), 0)


def _expert_count(weights: list[Node], depth: int) -> int:
    names = {name for node in weights for name in node.scope[depth : depth + 1]}
    if names and all(map(_NUMBERED.fullmatch, names)):
        return len(names)
    firsts = {(node.outputs[0].shape or (None,))[0] for node in weights}
    return count if len(firsts) == 1 and isinstance(count := firsts.pop(), int) else 0


def _picks(node: Node, count: int) -> int | None:
    """Return how many of `count` options a top-k or an argmax picks."""
    scores = node.inputs[0] if node.inputs else None
    if not (scores and scores.shape and scores.shape[-1] == count and "float" in str(scores.dtype)):
        return None
    for value in node.outputs:
        if value.dtype in ("int32", "int64") and value.shape is not None:
            if value.shape == scores.shape[:-1]:
                return 1
            picked = value.shape[-1] if value.shape[:-1] == scores.shape[:-1] else None
            if isinstance(picked, int) and picked < count:
                return picked
    return None
