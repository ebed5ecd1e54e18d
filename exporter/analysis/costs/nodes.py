"""What one run of one node costs."""

from __future__ import annotations

from functools import lru_cache

from exporter.analysis.costs.figures import Cost, size_of
from exporter.analysis.costs.sizes import Sizes
from exporter.ir import Category, Node, NodeKind, Work
from exporter.ir.work import MULTIPLYING

NOTHING = Cost()

# Looking up a member of an enum costs as much as the rest of a node's count.
_OP, _CONSTANT, _BUFFER = NodeKind.OP, NodeKind.CONSTANT, NodeKind.BUFFER
_ENDS, _CONTROL = (NodeKind.INPUT, NodeKind.OUTPUT), Category.CONTROL


def stored_kind(node: Node) -> NodeKind:
    """Return a node's kind, taking a constant that holds a weight for that weight."""
    return (node.kind is _CONSTANT and node.work and node.work.stores) or node.kind


def lacking(symbols: frozenset[str]) -> str:
    """Say why a formula has no value."""
    if not symbols:
        return (
            "a size is unknown (give a live model example inputs, or save a file with fixed sizes)"
        )
    flags = " ".join(f"--dim {name}=N" for name in sorted(symbols))
    return f"a dimension is not bound (pass {flags}, or dims=)"


class NodeCounter:
    """Counts the nodes of a flat graph, in its order."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._stored: set[Node] = set()
        """Weights and constants, and the ops that only hand them on or prepare them."""

    def cost(self, node: Node) -> Cost:
        """Return the next node's cost."""
        if node.kind is _OP:
            return self._op(node)
        if node.kind in _ENDS:
            return NOTHING
        self._stored.add(node)
        return self._weight(node) if stored_kind(node).is_weight else NOTHING

    def why_unknown(self, node: Node, measure: str) -> str:
        """Say why one of a node's figures is unknown."""
        work = node.work or Work()
        if work.hidden_weights and measure in ("parameters", "weight_bytes"):
            return work.hidden_weights
        if measure != "macs":
            return "a size is unknown" if measure == "parameters" else "a size or dtype is unknown"
        if work.macs and isinstance(symbols := self._sizes.count(work.macs, node), frozenset):
            return lacking(symbols)
        return work.uncounted or f"{node.op} has no formula"

    def _op(self, node: Node) -> Cost:
        work, macs = node.work, None
        if work and work.macs:
            counted = self._sizes.count(work.macs, node)
            macs = counted if isinstance(counted, int) else None
        elif not (work and work.uncounted) and node.category not in MULTIPLYING:
            macs = 0
        cost = _op_cost(macs, self._activation_bytes(node))
        if node.saved_bytes:
            cost = cost._replace(saved_bytes=node.saved_bytes)
        if work and work.hidden_weights:
            return cost._replace(unknown_parameters=1, unknown_weight_bytes=1)
        return cost

    def _activation_bytes(self, node: Node) -> int | None:
        for value in node.inputs:
            if value and value.producer not in self._stored:
                break
        else:
            if node.inputs:
                self._stored.add(node)
                return 0
        if node.category is _CONTROL:
            return 0
        total = 0
        for value in node.outputs:
            if (size := size_of(value.dtype, self._sizes.shape(value))[1]) is None:
                return None
            total += size
        return total

    def _weight(self, node: Node) -> Cost:
        value = next(iter(node.outputs), None)
        count, size = size_of(value and value.dtype, self._sizes.shape(value))
        if node.work and node.work.elements:
            unpadded = self._sizes.count(node.work.elements, node)
            count = unpadded if isinstance(unpadded, int) else count
        if isinstance(stored := node.attrs.get("stored_bytes"), int):
            size = stored
        if stored_kind(node) is _BUFFER:
            return Cost(buffers=count or 0)
        trainable = node.attrs.get("trainable")
        return _parameter_cost(count, size, trainable is True, trainable is False)


@lru_cache(maxsize=4096)
def _parameter_cost(count: int | None, size: int | None, trainable: bool, frozen: bool) -> Cost:
    return Cost(
        parameters=count or 0,
        trainable=(trainable and count) or 0,
        frozen=(frozen and count) or 0,
        weight_bytes=size or 0,
        unknown_parameters=int(count is None),
        unknown_weight_bytes=int(size is None),
    )


@lru_cache(maxsize=4096)
def _op_cost(macs: int | None, activation_bytes: int | None) -> Cost:
    return Cost(
        macs=macs or 0,
        activation_bytes=activation_bytes or 0,
        unknown_macs=int(macs is None),
        unknown_activation_bytes=int(activation_bytes is None),
    )
