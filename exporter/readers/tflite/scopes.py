"""Names and scopes, from what is left of the source model's in the names of tensors."""

from __future__ import annotations

import re
from collections import defaultdict

from exporter.ir import Category, Node, NodeKind, Scope
from exporter.ir.graph import common_scope
from exporter.readers.toolkit.scopes import split_path

_WEIGHTED = (Category.MATMUL, Category.CONVOLUTION, Category.RECURRENT, Category.EMBEDDING)
_UNPACKING = ("DEQUANTIZE", "DENSIFY")

_LAYER_OPS = (r"BiasAdd\d*", r"(Conv[23]D|convolution|depthwise|MatMul|matmul)\d*")
_RESULT_NAME = re.compile(r"(Identity|(Stateful)?PartitionedCall)(_\d+)?(:\d+)?")

_Readers = dict[Node, list[Node]]


def operator_path(result_name: str, category: Category) -> tuple[Scope, str]:
    """Name an operator after its result, but a fused layer after itself, not its activation."""
    is_fused = category in _WEIGHTED and ";" in result_name
    if is_fused and (layer := _layer(result_name)) is not None:
        return layer, ""
    scope, name = split_name(result_name)
    return scope, "" if not scope and _RESULT_NAME.fullmatch(name) else name


def split_name(tensor_name: str) -> tuple[Scope, str]:
    """Return a tensor's scope and name. A fused one lists all of its ops, the last to run first."""
    first = next(filter(None, tensor_name.split(";")), "")
    return split_path(first.removesuffix(":0"))


def settle_scopes(nodes: list[Node], root: Scope) -> None:
    """Place what its own name does not, in a subgraph whose nodes are in the order of running."""
    readers: _Readers = defaultdict(list)
    stored: dict[Node, Node] = {}
    """For each stored tensor, and each operator that only unpacks one, that tensor's node."""
    for node in nodes:
        producers = list(node.producers())
        if node.kind.is_stored:
            stored[node] = node
        elif node.op in _UNPACKING and producers and producers[0] in stored:
            stored[node] = stored[producers[0]]
        if node.kind is NodeKind.OP:
            for producer in producers:
                readers[producer].append(node)
    _place_results([n for n in nodes if n not in stored], root, readers, stored)
    for node in reversed(stored):
        if readers[node] and node.outputs:
            _join_reader(node, readers[node][0], stored[node])


def _place_results(
    nodes: list[Node], root: Scope, readers: _Readers, stored: dict[Node, Node]
) -> None:
    """Scope the operators whose names the converter replaced with those of the model's results.

    One joins the layer that its own weights are named after. Failing that, if the model goes on
    after it, it joins the deepest scope that holds what comes before and after.
    """
    lost = []
    for node in nodes:
        if node.outputs and _RESULT_NAME.fullmatch(node.outputs[0].name or ""):
            own = (
                stored[each]
                for each in node.producers()
                if each in stored and len(readers[each]) == len(readers[stored[each]]) == 1
            )
            layers = (_layer(each.outputs[0].name or "") for each in own)
            if node.category in _WEIGHTED and (layer := next(filter(None, layers), None)):
                node.scope = root + layer
            elif node.kind is NodeKind.OP:
                lost.append(node)
    ends: set[Node] = set()
    for node in reversed(lost):
        if later := [each.scope for each in readers[node] if each not in ends]:
            node.scope = common_scope(later)
        else:
            ends.add(node)
    for node in lost:
        earlier = (each.scope for each in node.producers() if each not in stored)
        node.scope = max(root, common_scope([node.scope, *earlier]), key=len)


def _join_reader(node: Node, reader: Node, tensor: Node) -> None:
    """Move a stored tensor or its unpacking, and name the tensor after the port that it feeds."""
    value = node.outputs[0]
    node.scope = reader.scope
    if node is not tensor:
        ports = zip(reader.inputs, reader.input_names, strict=False)
        tensor.name = next((port for each, port in ports if each is value), tensor.name)
        node.name = ""
    node.original_name = value.name if value.name != node.path else None


def _layer(tensor_name: str) -> Scope | None:
    """Return the one layer whose product or bias a name mentions."""
    parts = [split_path(part.removesuffix("/ReadVariableOp")) for part in tensor_name.split(";")]
    for pattern in _LAYER_OPS:
        layers = {scope for scope, name in parts if re.fullmatch(pattern, name)}
        if len(layers) == 1:  # A constant that layers share brings in the names of them all.
            return layers.pop()
    return None
