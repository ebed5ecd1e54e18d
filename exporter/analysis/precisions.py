"""In what precision, or on what other engine, each of a model's products runs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.precision import product_dtype
from exporter.ir import Category, Node, NodeKind
from exporter.ir.dtypes import element_bits, is_quantised
from exporter.ir.work import MULTIPLYING

DELEGATED, FALLBACK = "delegated", "fallback"

_USUAL = "float32"
_DELEGATE = re.compile(r"delegate:|edgetpu-custom-op|ethos-u|EPContext$|TRTEngineOp")
_PREPARING = (Category.MOVEMENT, Category.ELEMENTWISE)
_LONGEST_PREPARATION = 12


class Precisions:
    """A word for each product, such as `int8`, or `int4 weights` if only those are narrow.

    Where a file hands some of its work to a delegate, each op is `delegated` or a `fallback`.
    A model that is all in float32 has no words, unless they are wanted even so.
    """

    def __init__(self, costs: Costs, even_if_usual: bool = False) -> None:
        self._costs = costs
        products = [node for node in costs.flat.nodes if node.category in MULTIPLYING]
        dtypes = {value.dtype for node in costs.flat.nodes for value in node.outputs}
        dtypes.update(node.work.precision for node in products if node.work)
        if dtypes <= {_USUAL, None, "int64", "bool"} and not even_if_usual:
            products.clear()
        self.of = {node: word for node in products if (word := self._word(node))}
        if not even_if_usual and set(self.of.values()) <= {_USUAL}:
            self.of = {}
        types = {node.op for node in costs.flat.nodes}
        delegates = set(filter(_DELEGATE.search, types))
        if delegates or any(op.startswith("Flex") for op in types):
            for node in costs.flat.nodes:
                if node.op in delegates:
                    self.of[node] = DELEGATED
                elif node.kind is NodeKind.OP and (delegates or node.op.startswith("Flex")):
                    self.of[node] = f"{self.of.get(node, '')} {FALLBACK}".lstrip()

    def among(self, nodes: Iterable[Node]) -> list[str]:
        """Return the words for some nodes, that of the most multiply-accumulates first."""
        work: Counter[str] = Counter()
        if self.of:
            for node in filter(self.of.__contains__, nodes):
                work[self.of[node]] += self._costs.of[node].macs
        return [word for word, _ in work.most_common()]

    def _word(self, node: Node) -> str | None:
        dtype, stored = product_dtype(node), self._stored(node)
        if stored and (not dtype or 0 < element_bits(stored) < element_bits(dtype)):
            return f"{dtype}, {stored} weights" if is_quantised(dtype) else f"{stored} weights"
        return dtype

    def _stored(self, product: Node) -> str | None:
        """Return the dtype of a product's largest weight, which may be packed into a wider one."""
        costs, pending = self._costs.per_run, [x.producer for x in product.inputs[1:] if x]
        for at, node in enumerate(pending):  # The list grows as we go.
            is_free = not (costs[node].activation_bytes or costs[node].unknown_activation_bytes)
            if at < _LONGEST_PREPARATION and is_free and node.category in _PREPARING:
                pending += node.producers()
        weight = max(pending, key=lambda node: costs[node].parameters, default=None)
        if weight is None or not costs[weight].parameters or not weight.outputs:
            return None
        dtype = re.sub(r"^q?u?int", "int", weight.outputs[0].dtype or "")
        bits = 8 * costs[weight].weight_bytes / costs[weight].parameters
        if dtype.startswith("int") and 0 < bits < 0.8 * element_bits(dtype):
            return f"int{1 << int(max(bits, 1)).bit_length() - 1}"
        return dtype
