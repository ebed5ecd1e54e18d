"""Applies a reader's table of ops to a graph, and settles the ops that the table lacks."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter

from exporter.ir import Category, Graph, Node, NodeKind, Work
from exporter.ir.work import Formula
from exporter.readers.toolkit.work.axes import may_resize
from exporter.readers.toolkit.work.trips import constant_values, counted_trips

Rule = Formula | Callable[[Node], Formula]
"""A function may raise one of `_MISFITS` for a node that is not as its op should be."""

_MISFITS = (LookupError, TypeError, ValueError)
_VAGUE = (Category.OTHER, Category.CONTROL)

# These are searched for in op names in lower case, without underscores.
_MULTIPLIES = re.compile(
    r"""matmul|gemm|conv(?!ert)|attention|attn|lstm|gru|rnn|einsum|transformer|(?<!bi)(?<!tri)(?<!upsample)linear$|moe
    |mm$|dot|fft|dft|mfcc|spectrogram|solve|cholesky|svd|eig(?!ht)|lstsq|inverse|inv$|^qr$|^lu$
    |mv$|^trilinear$|euclideandist|det$|cdist|pdist|matrix(power|exp)|^cov$|corrcoef|affinegrid""",
    re.VERBOSE,
)
_ONLY_SIMPLE_WORK = re.compile(
    r"""grad|loss|entropy|random|uniform|normal|gaussian|assign|fill|full|zeros|ones|empty|range
    |onehot|resiz|interp|upsampl|crop|pad|flip|rotat|reverse|sort|unique|nonzero|nms|nonmax|roi
    |quant|cast|shape|slice|gather|scatter|segment|tensorlist|tensorarray|tuple|index|mask|tri[lu]
    |reduce|logical|bitwise|apply|adam|sgd|momentum|increment|noop|netoutput|data|aipp|hcom|builtin
    |print|assert|lookup|hash|string|text|encoding|discretiz|shuffle|depth|space|identity|copy
    |broadcast|concat|split|stack|pool|norm|elu|softmax|stopgradient|atomicaddr|variable|varhandle""",
    re.VERBOSE,
)
_KEEPS_ELEMENTS = re.compile(
    r"""(reshape|view|flatten.*|(un)?squeeze|expanddims|transpose|permute|identity|cast|contiguous
    |stopgradient|assign(out)?)(v?2)?""",
    re.VERBOSE,
)
_RUNS_A_BODY = re.compile(
    r"""(stateless)?(if|case|while)|cond|whileloop|(associative)?scan|mapimpl|graphop
    |(stateful)?partitionedcall""",
    re.VERBOSE,
)
_JOINS = re.compile(r"concat(enate|enation|v2)?|pack|stack")
_MOST_JOINED = 100


def table(rules: Mapping[str, Rule]) -> dict[str, Rule]:
    """Return a rule for each op, from keys that each list several."""
    return {op: rule for ops, rule in rules.items() for op in ops.split()}


def is_unfamiliar(node: Node) -> bool:
    """Tell, for a format with no list of its ops, whether one of no category may do anything."""
    return bool(node.inputs) and not _ONLY_SIMPLE_WORK.search(_plain(node.op))


@dataclass(frozen=True, slots=True)
class Rules:
    """How one format's ops are counted."""

    macs: Mapping[str, Rule]
    is_foreign: Callable[[Node], bool] = is_unfamiliar
    """Whether an op that has no rule and no category is one that we know nothing of."""
    key: Callable[[Node], str] = attrgetter("op")
    """A node's name in `macs`."""
    trips: Callable[[Node], Formula | None] = counted_trips

    def apply(self, graph: Graph) -> None:
        """Give each op its work, in place."""
        for node in graph.walk():
            if node.kind is NodeKind.OP:
                node.work = self._work_of(node)
                if _has_unknown_axis(node) and may_resize(node, _plain(self.key(node))):
                    node.work = replace(node.work or Work(), resizes=True)

    def _work_of(self, node: Node) -> Work | None:
        key = self.key(node)
        rule = self.macs.get(key)
        try:
            if rule is not None:
                formula = rule if isinstance(rule, str) else rule(node)
                return _counted(formula, node.input_names)
            if node.bodies:
                return Work(trips=trips) if (trips := self.trips(node)) else None
        except _MISFITS:
            return uncounted(f"this form of {node.op} has no formula") if rule else None
        if node.category in _VAGUE and (reason := self._doubt(node, key)):
            return uncounted(reason)
        return _elements(node, _plain(key)) if _has_unknown_axis(node) else None

    def _doubt(self, node: Node, key: str) -> str | None:
        """Say why an op may multiply although its category does not."""
        if _RUNS_A_BODY.fullmatch(_plain(key)):
            return f"what {node.op} runs is not in the graph"
        if node.category is Category.CONTROL:
            return None
        if self.is_foreign(node):
            return f"what {node.op} computes is unknown"
        return f"{node.op} has no formula" if _may_multiply(key) else None


@lru_cache(maxsize=1024)
def uncounted(reason: str) -> Work:
    """Return the work of an op that is left out of the total."""
    return Work(uncounted=reason)


@lru_cache(maxsize=4096)
def _counted(formula: Formula, names: tuple[str, ...]) -> Work:
    return Work(formula.format_map({name: f"in{index}" for index, name in enumerate(names)}))


@lru_cache(maxsize=4096)
def _plain(op: str) -> str:
    return op.lower().replace("_", "")


@lru_cache(maxsize=4096)
def _may_multiply(op: str) -> bool:
    return bool(_MULTIPLIES.search(_plain(op)))


def _has_unknown_axis(node: Node) -> bool:
    return bool(node.outputs) and None in (node.outputs[0].shape or ())


def _elements(node: Node, op: str) -> Work | None:
    """Say how large the output is of an op that can fold the batch into another axis."""
    if _KEEPS_ELEMENTS.fullmatch(op):
        return _sized("in0")
    if _JOINS.fullmatch(op) and len(node.inputs) <= _MOST_JOINED:
        dtype = node.outputs[0].dtype
        parts = [i for i, each in enumerate(node.inputs) if each and each.dtype == dtype]
        return (
            _sized(" + ".join(f"in{index}" for index in parts)) if "int" not in str(dtype) else None
        )
    if op in ("spacetobatchnd", "batchtospacend") and node.inputs[1:]:
        block = [each for each in constant_values(node.inputs[1]) if type(each) is int]
        sign = "*" if op == "spacetobatchnd" else "//"
        return _sized(f"in0[0] {sign} {math.prod(block)} * out0[1:]") if block else None
    return None


@lru_cache(maxsize=1024)
def _sized(elements: Formula) -> Work:
    return Work(elements=elements)
