"""Finds a graph's nodes among the ops of a trace.

The layers with weights are the anchors: a call of the model is a stretch of the trace with just
those. The other ops, which change with a library's version, are aligned between two anchors.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, NamedTuple

from exporter.errors import ExportWarning, UsageError
from exporter.ir import Graph, Measurement, Node, NodeKind, Profile, Shape, Value
from exporter.ir.dtypes import element_bits
from exporter.ir.tensors import format_shape
from exporter.ir.text import list_some
from exporter.ir.work import MULTIPLYING
from exporter.readers.aten.ops.table import category_of
from exporter.readers.aten.traces.events import UNMATCHED, WRAPPER, Op, Trace
from exporter.readers.aten.vocabulary import VIEWS, op_type, words
from exporter.reporting import Warn

_FORMATS = ("pytorch", "huggingface", "pt2", "torchscript")
_SAME = {
    "linear": r"addmm(_activation)?",
    "conv": r"conv(_transpose)?\dd|convolution",
    "to": r"float|half|bfloat16|double|long|int|bool|type|type_as|to_copy|cuda",
    "slice": r"getitem|select|index",
    "copy": r"setitem|index_put",
    "interpolate": r"upsample_\w+",
    "cross_entropy": r"cross_entropy_loss",
    "sub": r"rsub",
}
_WEIGHT_AT = {"linear": 1, "conv": 1, "embedding": 0}
"""Among the arguments in a trace."""
_ATTENTION = ("multi_head_attention_forward", "native_multi_head_attention")
_COMPOSITE = words(
    "normalize local_response_norm gumbel_softmax softmin softsign tanhshrink lp_pool2d"
)
"""Functions in Python, which a trace shows as the ops that they call."""
_MOST_OTHERS = 2
"""A trace may have so many more layers in each call, for a head that the model lacks."""


class _Anchor(NamedTuple):
    at: int
    layer: tuple[str, Shape]
    """What it is, and its weight's sizes in order, since a weight may come transposed."""


def join(flat: Graph, trace: Trace, warn: Warn) -> None:
    """Give a graph without bodies the times of one mean step."""
    if flat.format not in _FORMATS:
        raise UsageError(
            f"A torch.profiler trace cannot go on this {flat.format} model. Pass the PyTorch "
            "model that was traced, or its folder."
        )
    joiner = _Joiner(flat, trace)
    calls = joiner.match_calls()
    steps = min(len(trace.steps), calls) or calls  # The last step may have only just begun.
    times: dict[Node | None, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for op in trace.forward:
        times[joiner.node_of(op)][0] += op.microseconds
    for op in trace.others:
        joiner.match_repeated(op)
        node = joiner.node_of(op)
        times[node][1] += op.microseconds
        for again in op.repeated or ():
            times[joiner.node_of(again) or node][1] += again.microseconds
    trace.elsewhere[UNMATCHED] += sum(times[None])
    for node in flat.nodes:
        forward, backward = (time / steps for time in times[node])
        is_timed = node.kind is NodeKind.OP and not node.is_backward
        node.measurement = Measurement(forward + backward, 0, backward) if is_timed else None
    elsewhere, uncounted = (
        tuple((name, time / steps) for name, time in sorted(each.items()) if time > 0)
        for each in (trace.elsewhere, trace.uncounted)
    )
    plain = sum(trace.steps.values()) / steps or None
    if mismatch := next(joiner.mismatches(), None):
        remedy = "For rates and gains, give the model the trace's inputs and dtype."
        warn(ExportWarning(f"The times are the trace's, but {mismatch}. {remedy}"))
    elif not joiner.has_shapes:
        mismatch = "its sizes are not known (trace it with record_shapes=True)"
    flat.profile = Profile(
        "trace", trace.device, steps, calls / steps, plain, elsewhere, uncounted, mismatch
    )


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    name = op_type(name).strip("_")
    return next((same for same, form in _SAME.items() if re.fullmatch(form, name)), name)


@lru_cache(maxsize=4096)
def _layer(name: str, weight: Shape) -> tuple[str, Shape]:
    return name, tuple(sorted(weight or (), key=str))


@lru_cache(maxsize=4096)
def _aligned(ops: tuple[str, ...], nodes: tuple[str, ...]) -> dict[int, int]:
    """Pair two short runs of names: equal ones, and then between those by what they do."""
    pairs: dict[int, int] = {}
    for views in (False, True):  # Views are many and alike, and would lead the others astray.
        a, b = (
            [at for at, name in enumerate(names) if (name in VIEWS) == views]
            for names in (ops, nodes)
        )
        matcher = SequenceMatcher(None, [ops[x] for x in a], [nodes[x] for x in b], autojunk=False)
        for tag, i, end_i, j, end_j in matcher.get_opcodes():
            if tag == "equal":
                pairs.update(zip(a[i:end_i], b[j:end_j], strict=True))
            elif tag == "replace":
                free = b[j:end_j]
                for at in a[i:end_i]:
                    alike = [x for x in free if category_of(nodes[x]) is category_of(ops[at])]
                    alike = alike or [x for x in free if nodes[x] in _COMPOSITE]
                    if alike:
                        pairs[at] = alike[0]
                        free = free[free.index(alike[0]) + (len(alike) > 1) :]
    return pairs


class _Joiner:
    def __init__(self, flat: Graph, trace: Trace) -> None:
        self._nodes = [x for x in flat.nodes if x.kind is NodeKind.OP and not x.is_backward]
        self._names = [_plain(node.op) for node in self._nodes]
        self._ops = [op for op in trace.forward if op.role != WRAPPER or not op.origin]
        self.has_shapes = any(op.call.shapes for op in self._ops)
        self._kinds = {*_WEIGHT_AT, *_ATTENTION}
        if self._kinds.isdisjoint(self._names):
            products = {_plain(x.op) for x in self._nodes if x.category in MULTIPLYING}
            self._kinds = products or set(self._names) - VIEWS
        self._anchors = list(self._of_graph())
        self._matched: dict[Op, Node] = {}

    def _anchor(self, at: int, name: str, shape: Shape) -> _Anchor:
        return _Anchor(at, _layer(name, shape if self.has_shapes else None))

    def _of_graph(self) -> Iterator[_Anchor]:
        for at, (name, node) in enumerate(zip(self._names, self._nodes, strict=True)):
            if name not in self._kinds:
                continue
            named = {x: v for x, v in zip(node.input_names, node.inputs, strict=False) if v}
            if name in _ATTENTION:
                yield from (self._anchor(at, "linear", each) for each in _projections(named))
            else:
                weight = named.get("weight") or named.get("mat2") if name in _WEIGHT_AT else None
                yield self._anchor(at, name, weight.shape if weight else None)

    def _of_trace(self, ops: Sequence[Op]) -> list[_Anchor]:
        found: list[_Anchor] = []
        for at, op in enumerate(ops):
            name, shapes = _plain(op.call.name), (*op.call.shapes, *[None] * 8)
            if name in _ATTENTION:  # The fast path: one weight for the way in, and one out.
                found += (self._anchor(at, "linear", shapes[index]) for index in (5, 7))
            elif name in self._kinds:
                index = _WEIGHT_AT.get(name, -1) + ("addmm" in op.call.name)
                found.append(self._anchor(at, name, shapes[index]))
        return found

    def match_calls(self) -> int:
        """Match each call of the model, and return how many there are."""
        found, size = self._of_trace(self._ops), len(self._anchors)
        wanted = Counter(anchor.layer for anchor in self._anchors)
        lacking, start, starts = wanted.copy(), 0, []
        for end, anchor in enumerate(found):  # A window slides over the trace's anchors.
            lacking[anchor.layer] -= 1
            if end - start >= size:
                lacking[found[start].layer] += 1
                start += 1
            if size and end - start + 1 == size and not any(lacking.values()):
                starts.append(start)
                lacking, start = wanted.copy(), end + 1
        if not starts or len(found) > len(starts) * (size + min(_MOST_OTHERS, size // 8)):
            raise _other_model(wanted, Counter(anchor.layer for anchor in found))
        for start in starts:
            places: dict[object, list[int]] = defaultdict(list)
            for anchor in reversed(self._anchors):
                places[anchor.layer].append(anchor.at)
            pairs = [(x.at, places[x.layer].pop()) for x in found[start : start + size]]
            self._match(self._ops, pairs)
        return len(starts)

    def match_repeated(self, backward: Op) -> None:
        """Match what checkpointing ran again, which ends where the backward op's origin is."""
        if not (backward.repeated and (last := self.node_of(backward))):
            return
        found, end = self._of_trace(backward.repeated), self._nodes.index(last)
        before = [anchor for anchor in self._anchors if anchor.at <= end][-len(found) :]
        if found and [x.layer for x in found] == [x.layer for x in before]:
            self._match(
                backward.repeated, [(x.at, y.at) for x, y in zip(found, before, strict=True)]
            )

    def _match(self, ops: Sequence[Op], pairs: list[tuple[int, int]]) -> None:
        """Match the ops around some anchors, which are given by their places on both sides."""
        places = sorted({anchor.at for anchor in self._anchors})
        ends = dict(zip(places, [*places[1:], len(self._nodes)], strict=True))
        first, begin = pairs[0][0], min(at for _, at in pairs)
        previous = max((at for at in places if at < begin), default=-1)
        stretches = [(range(first - 1, -1, -1), range(begin - 1, previous, -1))]
        for (at, place), (end, next_place) in zip(pairs, [*pairs[1:], (len(ops), -1)], strict=True):
            whole = ops[at : end + 1] if place == next_place else [ops[at]]  # Several for one node.
            self._matched |= dict.fromkeys(whole, self._nodes[place])
            stretches.append((range(at + 1, end), range(place + 1, ends[place])))
        for at in (0, -1):  # Outside the anchors, the trace goes on to other work.
            among, nodes = stretches[at]
            stretches[at] = among[: 2 * len(nodes) + 2], nodes
        for among, nodes in stretches:
            names = tuple(_plain(ops[at].call.name) for at in among)
            for a, b in _aligned(names, tuple(self._names[at] for at in nodes)).items():
                self._matched.setdefault(ops[among[a]], self._nodes[nodes[b]])

    def node_of(self, op: Op | None) -> Node | None:
        """Return an op's node, or that of the op that it comes from."""
        while op and op not in self._matched:
            op = op.origin
        return self._matched[op] if op else None

    def mismatches(self) -> Iterator[str]:
        """Say where a layer ran on other sizes or in another dtype than the graph has."""
        for op, node in self._matched.items():
            named = dict(zip(node.input_names, node.inputs, strict=False))
            operand = named.get("input") if node.category in MULTIPLYING else None
            if not (operand and op.call.shapes and node.outputs):
                continue
            shape, dtype = op.call.shapes[0], node.outputs[0].dtype
            if (
                _plain(node.op) in _WEIGHT_AT
                and "addmm" not in op.call.name
                and shape != operand.shape
            ):
                yield f"{node.path} ran on {format_shape(shape)}, not {format_shape(operand.shape)}"
            if op.dtype and element_bits(op.dtype) != element_bits(dtype):
                yield f"{node.path} ran in {op.dtype}, not {dtype}"


def _projections(named: dict[str, Value]) -> list[Shape]:
    """Return the weights that torch.nn's attention multiplies by. Equal operands share one."""
    apart = [
        named[x].shape for x in ("q_proj_weight", "k_proj_weight", "v_proj_weight") if x in named
    ]
    shape = named["out_proj_weight"].shape if "out_proj_weight" in named else None
    width = shape[0] if shape and isinstance(shape[0], int) else 0
    query, key, value = map(named.get, ("query", "key", "value"))
    counts = (1, 1, 1) if key is not value else (3,) if query is key else (1, 2)
    return [*(apart or [(count * width, width) for count in counts]), shape]


def _other_model(wanted: Counter[Any], found: Counter[Any]) -> UsageError:
    def some(layers: Iterable[Any]) -> str:
        return list_some([f"{name} {format_shape(x)}" if x else name for name, x in layers])

    detail = (
        f"no stretch of its {found.total():,} layers with weights is the model's {wanted.total():,}"
    )
    if lacking := wanted.keys() - found.keys():
        detail = f"it has no {some(x for x in wanted if x in lacking)}"
    elif others := found.keys() - wanted.keys():
        detail = f"the model has no {some(x for x in found if x in others)}"
    return UsageError(
        f"The trace is of another model: {detail}. Pass the whole model that was traced, and "
        "trace it without torch.compile or CUDA graphs, which hide its ops."
    )
