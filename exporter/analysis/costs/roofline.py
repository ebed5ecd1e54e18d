"""The least time that a GPU's arithmetic and bandwidth allow each op, as a kernel of its own."""

from __future__ import annotations

from typing import NamedTuple

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.experts import idle_parameters
from exporter.analysis.costs.figures import size_of
from exporter.analysis.costs.nodes import stored_kind
from exporter.analysis.costs.precision import product_dtype
from exporter.ir import Category, Node, NodeKind, Value
from exporter.ir.dtypes import element_bits
from exporter.ir.gpus import Gpu
from exporter.ir.memory_timeline import is_cache

_FREE = (Category.SHAPE, Category.CONTROL)
_SELECTING = (Category.EMBEDDING, Category.MOVEMENT, Category.OTHER)
"""These may read only a part of their operands."""
_WINOGRAD = 4
"""How many times fewer products cuDNN can need for a convolution, without tensor cores."""
_CACHE_SPEEDUP, _CACHE_REACH = 8, 2
"""How many times quicker a cache is at most, and up to what multiple of its size it helps."""
_LONGEST_CHAIN = 16


class Bound(NamedTuple):
    """The seconds that one op's arithmetic takes at least, and those of its bytes."""

    arithmetic: float
    bandwidth: float
    is_whole: bool

    @property
    def seconds(self) -> float:
        """Return the longer of the two, since they can overlap."""
        return max(self.arithmetic, self.bandwidth)


def bounds_on(gpu: Gpu, costs: Costs) -> dict[Node, Bound]:
    """Return the bound of each op."""
    bounds, results = {}, {value for node in costs.flat.outputs for value in node.inputs}
    reach = _CACHE_REACH * gpu.cache_mebibytes << 20

    def from_memory(value: Value, size: float) -> float:
        """Discount a small tensor, which can pass from op to op in the cache."""
        is_passed = value.producer.kind is NodeKind.OP and not _is_weight(value.producer, costs)
        return (
            size / _CACHE_SPEEDUP if is_passed and size <= reach and value not in results else size
        )

    for node, cost in costs.of.items():
        if node.kind is NodeKind.OP:
            bits = element_bits(product_dtype(node)) or 8
            rate = gpu.teraflops[(bits <= 16) + (bits <= 8)] * 1e12 / 2
            if bits < 8 and gpu.capability != 9.0:  # Most generations have units for 4 bits.
                rate *= 2
            if node.attrs.get("is_causal"):  # Its kernel skips the half that is masked.
                rate *= 2
            if bits > 16 and gpu.capability < 8 and _has_window(node):
                rate *= _WINOGRAD
            moved = sum(from_memory(*each) for each in moved_bytes(node, costs).items())
            seconds = moved / (gpu.gigabytes_per_second * 1e9)
            is_whole = not (cost.unknown_macs or cost.unknown_activation_bytes)
            bounds[node] = Bound(cost.macs / rate, seconds, is_whole)
    return bounds


def _has_window(node: Node) -> bool:
    weight = node.inputs[1] if node.category is Category.CONVOLUTION and node.inputs[1:] else None
    return bool(weight and (weight.shape or ()).count(1) < 2)


def moved_bytes(node: Node, costs: Costs) -> dict[Value, float]:
    """Return the fewest bytes that one run of an op reads or writes, of each of its tensors."""
    cost, selects = costs.per_run[node], node.category in _SELECTING
    if node.category in _FREE or node.is_backward or not cost.activation_bytes or _is_idle(node):
        return {}
    if selects and any(x.shares is not None for x in node.outputs):  # A view, or a partial write.
        return {}
    moved = {value: _read_bytes(value, costs, cost.macs) for value in node.inputs if value}
    if selects and (read := sum(moved.values())) > cost.activation_bytes:
        moved = {value: size * cost.activation_bytes / read for value, size in moved.items()}
    return moved | {x: size_of(x.dtype, costs.sizes.shape(x))[1] or 0 for x in node.outputs}


def _is_idle(node: Node) -> bool:
    """Tell a dropout that is off."""
    is_on = node.attrs.get("training", node.attrs.get("train")) and node.attrs.get("p", 1)
    return "dropout" in node.op.lower() and not is_on


def _read_bytes(value: Value, costs: Costs, macs: int = 0) -> float:
    """Go by the least of an operand and what it is a view or an unpacking of."""
    count, size = size_of(value.dtype, costs.sizes.shape(value))
    least, source = size or 0, value
    for _ in range(_LONGEST_CHAIN):
        node = source.producer
        cost = costs.per_run[node]
        least = min(least, cost.weight_bytes or least)
        is_prepared = not (cost.activation_bytes or cost.unknown_activation_bytes)
        position = 0 if source.shares is None and is_prepared else source.shares
        if position is None or not (node.inputs and (operand := node.inputs[position])):
            break
        source = operand
        least = min(least, size_of(source.dtype, costs.sizes.shape(source))[1] or least)
    # A product reads no more elements than it multiplies: only the chosen experts, say.
    return least * min(1, macs / count) if macs and count else least


def bytes_per_token(costs: Costs) -> float | None:
    """Return the bytes of weights that a decoder reads for each new token. Others have none."""
    flat = costs.flat
    has_cache = any(is_cache(node.path) for node in (*flat.inputs, *flat.outputs))
    tokens = [x for x in flat.inputs if "int" in str(x.outputs[0].dtype) and "mask" not in x.path]
    if not tokens or not (has_cache or any(x.attrs.get("is_causal") for x in flat.nodes)):
        return None
    # What an encoder or a vision tower does is not done again for each token.
    reached = {x for x in tokens if "decoder" in x.path} or set(tokens)
    weights: dict[Value, float] = {}
    for node in flat.nodes:
        if node.is_backward or reached.isdisjoint(node.producers()):
            continue
        reached.add(node)
        if costs.of[node].macs:
            stored = (x for x in node.inputs if x and _is_weight(x.producer, costs))
            weights |= {value: _read_bytes(value, costs) for value in stored}
    read = sum(weights.values())
    if idle := idle_parameters(costs):
        parameters = sum(cost.parameters for cost in costs.of.values())
        every = sum(cost.weight_bytes for cost in costs.of.values())
        tables = (x for x in flat.nodes if x.category is Category.EMBEDDING)
        looked_up = sum(_read_bytes(v, costs) for x in tables for v in x.inputs if v)
        read = min(read, every * (1 - idle / parameters) - looked_up)
    return read if read > 0 else None


def _is_weight(node: Node, costs: Costs) -> bool:
    cost = costs.per_run[node]
    if node.kind is NodeKind.OP:
        return not (cost.activation_bytes or cost.unknown_activation_bytes)
    return stored_kind(node).is_weight
