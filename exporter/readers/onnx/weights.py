"""Tells weights from constants among a model's initializers, and puts each in its layer."""

from __future__ import annotations

import re
from collections import defaultdict

from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.ir.tensors import is_small

_NEVER_LEARNED = ("int64", "bool", "string")
_SETTING_PORT = re.compile(r"scales|roi|min|max|\w+_scale|\w+_zero_point|.*threshold")
_STATISTIC_PORTS = ("mean", "var", "input_mean", "input_var")
_QUANTISED_BIAS_READERS = ("DequantizeLinear", "QLinearConv", "QGemm")


def classify_initializers(graph: Graph) -> None:
    """Turn initializers that are not learned into constants or buffers, in place."""
    uses: defaultdict[Node, list[tuple[str, str]]] = defaultdict(list)
    for node in graph.walk():
        for index, value in enumerate(node.inputs):
            if value and value.producer.kind is NodeKind.PARAMETER:
                port = node.input_names[index] if node.input_names else ""
                uses[value.producer].append((node.op, port))
    for node in graph.walk():
        if node.kind is NodeKind.PARAMETER:
            is_setting = _is_setting(node, uses.get(node, []))
            if is_setting and is_small(node.outputs[0].shape):
                node.op, node.kind = "Const", NodeKind.CONSTANT
                continue
            del node.attrs["value"]
            if is_setting or _is_statistic(uses.get(node, [])):
                node.op, node.kind = "Buffer", NodeKind.BUFFER


def _is_statistic(uses: list[tuple[str, str]]) -> bool:
    """Tell a running mean or variance. Other layers read an `Identity` of one that is equal."""
    ports = [port for op, port in uses if op != "Identity"]
    return bool(ports) and all(port in _STATISTIC_PORTS for port in ports)


def _is_setting(node: Node, uses: list[tuple[str, str]]) -> bool:
    """Tell a scalar, a shape, a table of integers or a quantiser's scale."""
    (value,) = node.outputs
    if value.shape == () or value.dtype in _NEVER_LEARNED:
        return True
    if value.dtype == "int32" and not any(op in _QUANTISED_BIAS_READERS for op, _ in uses):
        return True
    return bool(uses) and all(_SETTING_PORT.fullmatch(port) for _, port in uses)


def split_weight_name(name: str) -> tuple[Scope, str]:
    """Return the layer and the own name in `encoder.0.weight` or `dense/kernel:0`."""
    *scope, own = [part for part in name.split("/" if "/" in name else ".") if part] or [""]
    # PyTorch calls a tensor `input.4`, and Paddle one `conv2d_0.w_0.1`: no layers there.
    return ((), name) if own.isdecimal() and len(scope) < 2 else (tuple(scope), own)


def place_initializers(graph: Graph, initializers: set[Node]) -> None:
    """Move each initializer into the scope of the reader that its name fits best, in place."""
    homes: dict[Node, tuple[tuple[bool, int], Scope]] = {}
    for node in graph.nodes:
        if node.kind is NodeKind.OP:
            for producer in initializers.intersection(node.producers()):
                # PyTorch stores equal weights once, and other layers read an `Identity` of it.
                fit = node.op != "Identity", _fit(producer.name, node.scope)
                if producer not in homes or fit > homes[producer][0]:
                    homes[producer] = fit, node.scope
    for node in initializers:
        if node in homes:
            node.scope = homes[node][1]
            node.name = _name_within(node.name, node.scope)
        else:
            node.scope, node.name = split_weight_name(node.name)


def _fit(name: str, scope: Scope) -> int:
    dotted = f".{name.replace('/', '.')}."
    return sum(1 if f".{part}." in dotted else -1 for part in scope)


def _name_within(name: str, scope: Scope) -> str:
    """Return a name without the start that its scope already says."""
    dotted = f".{name.replace('/', '.')}"
    end = 0
    for part in scope:
        if (found := dotted.find(f".{part}.", max(end - len(part) - 1, 0))) >= 0:
            end = max(end, found + len(part) + 1)
    return dotted[end + 1 :] or name
