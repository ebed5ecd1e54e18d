"""What converters and quantisers do to layers without changing what they compute."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping

from exporter.ir import Category, Graph, Node, NodeKind, Scope
from exporter.ir.dtypes import is_quantised
from exporter.ir.work import MULTIPLYING

FOLDED, FUSED, SPLIT_OFF, SPELLED_OUT = "folded", "fused", "split off", "spelled out"
PRECOMPUTED = "precomputed"

_SPELLINGS = {
    "sigmoid": "logistic silu swish",
    "clip": "clamp hardtanh relu6",
    "hardsigmoid": "hsigmoid hardswish hswish hardsilu",
    "prelu": "leakyrelu",
}
"""Activations that a converter writes as another, or as another and a product."""
_FAMILIES = {name: family for family, names in _SPELLINGS.items() for name in names.split()}
_WELL_KNOWN = {*_SPELLINGS, "relu", "elu", "selu", "gelu", "tanh", "softmax", "logsoftmax"}


def family(node: Node) -> str | None:
    """Return what an activation is in every format, if it is a well-known one."""
    name = _plain(node.attrs.get("activation", node.op))
    return name if node.category is Category.ACTIVATION and name in _WELL_KNOWN else None


def _plain(name: object) -> str:
    letters = re.sub(r"[^a-z0-9]", "", str(name).lower())
    return _FAMILIES.get(letters, letters)


def module_of(node: Node) -> Scope:
    """Return one scope for `layers/0`, `layers.0` and `layers/layers.0`, as exporters spell it."""
    pairs = zip(("", *node.scope), node.scope, strict=False)
    return tuple(x for outer, name in pairs for x in name.removeprefix(f"{outer}.").split("."))


def rewritten(
    graphs: tuple[Graph, Graph],
    partners: Mapping[Node, Node],
    lone: tuple[list[Node], list[Node]],
    behind: Callable[[Node], Node],
    fixed: Container[Node],
) -> dict[str, list[Node]]:
    """Explain the `lone` layers of both models, and take those that it explains off those lists.

    `partners` leads from the layers of the first model to those of the second, and `fixed` has
    the nodes of the first that depend on no input.
    """
    (before, after), (removed, added) = graphs, lone
    is_converted = before.format != after.format
    found: dict[str, list[Node]] = {}

    def explain(fate: str, nodes: list[Node], among: list[Node]) -> None:
        if nodes:
            found[fate], explained = nodes, set(nodes)
            among[:] = [node for node in among if node not in explained]

    def is_folded(norm: Node) -> bool:
        product = behind(norm)
        if not (product.category in MULTIPLYING and product in partners):
            return False
        operands = [len(list(filter(None, x.inputs))) for x in (product, partners[product])]
        return is_converted or operands[1] > operands[0]  # Its shift has become a bias.

    explain(FOLDED, [x for x in removed if "batch" in x.op.lower() and is_folded(x)], removed)
    if _has_fixed_ranges(after) and not _has_fixed_ranges(before):
        explain(FUSED, [node for node in removed if family(node) in ("relu", "clip")], removed)
    elif is_converted:
        explain(FUSED, _among(removed, _fused(after) - _fused(before)), removed)
        explain(SPLIT_OFF, _among(added, _fused(before) - _fused(after)), added)
    if is_converted:
        explain(PRECOMPUTED, [node for node in removed if node in fixed], removed)
        kept = set(partners.values())
        others = {module_of(x) for x in after.nodes if x.kind is NodeKind.OP and x not in kept}
        stacks = [x for x in partners if x.category is Category.RECURRENT]
        stacks = [
            x
            for x in stacks
            if x.attrs.get("num_layers", 1) != 1 and "num_layers" not in partners[x].attrs
        ]
        explain(SPELLED_OUT, [x for x in removed + stacks if _is_spelled_out(x, others)], removed)
        scopes = {module_of(node) for node in found.get(SPELLED_OUT, ())}
        added[:] = [node for node in added if module_of(node) not in scopes]
    return found


def _is_spelled_out(node: Node, scopes: Collection[Scope]) -> bool:
    """Tell a layer that formats lack an op for, in whose scope the other model has smaller ones."""
    is_basic = family(node) in ("relu", "tanh") or node.category is Category.CONVOLUTION
    return module_of(node) in scopes and not is_basic and node.category is not Category.MATMUL


def _fused(graph: Graph) -> Counter[str]:
    """Count the activations that are settings of other layers."""
    layers = (node for node in graph.nodes if node.category is not Category.ACTIVATION)
    names = (x.attrs.get("activation") or x.attrs.get("fused_activation_function") for x in layers)
    return Counter(_plain(name) for name in names if name)


def _among(nodes: list[Node], counts: Counter[str]) -> list[Node]:
    """Return so many activations of each family."""
    alike = ([x for x in nodes if family(x) == name][:count] for name, count in counts.items())
    return [node for each in alike for node in each]


def _has_fixed_ranges(graph: Graph) -> bool:
    """Tell static quantisation, in which a range that starts at zero does the work of a ReLU."""
    ops = (node for node in graph.nodes if node.kind is NodeKind.OP and len(node.outputs) == 1)
    return any(is_quantised(x.outputs[0].dtype) and "quant" in x.op.lower() for x in ops)
