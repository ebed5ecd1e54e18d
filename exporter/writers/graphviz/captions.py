"""What a part of the `compact` style says, and the kind of op that it is coloured as."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from exporter.ir import Category, Node, NodeKind, Tensor
from exporter.ir.tensors import element_count, format_shape
from exporter.passes.boxes.tree import FOUND
from exporter.passes.folding.outline import Part
from exporter.passes.folding.skeleton import TERMINALS
from exporter.passes.side_work import LAYERS
from exporter.passes.structure.boxing import LAYER, SIDE_WORK
from exporter.passes.structure.stages import ARITHMETIC
from exporter.passes.structure.verbs import plain_op

_LISTED = 3
_SHORT_NAME = 10
_SPELLED_OUT = {
    Category.NORMALIZATION: re.compile(r"norm|(\b|_)ln(\b|_)", re.IGNORECASE),
    Category.ATTENTION: re.compile(r"attention|attn", re.IGNORECASE),
    Category.EMBEDDING: re.compile(r"embed", re.IGNORECASE),
    Category.ACTIVATION: re.compile(r"(\b|_)(act|activation|gelu)(\b|_)", re.IGNORECASE),
}
"""Layers that frameworks build from plainer ops, and that only their scope's name gives away."""


@dataclass(frozen=True, slots=True)
class Caption:
    """The plain text of a part."""

    title: str
    kind: str
    """The op or class, where the title does not say it."""
    notes: list[str]
    """Lines of small print."""


def caption(part: Part, shared: set[Node]) -> Caption:
    """Describe a part. `shared` holds the weights that several ops use."""
    first = part.ops[0]
    if first.kind in TERMINALS:
        return Caption(part.name, _terminal_type(part.ops), [])
    title, kind = "" if part.name == first.op and not part.is_scope else part.name, _kind(part)
    if part.role:
        title = "/".join(each.removeprefix(FOUND) for each in title.split("/"))
    if _stem(title) == _stem(kind) or not title:
        title, kind = title or kind, ""
    if part.children:
        return Caption(title, kind, [])
    notes = [_contents(part), _weights(part, shared), _literals(part), _marks(part)]
    return Caption(title, kind, [note for note in notes if note])


def category(part: Part) -> Category:
    """Return the most telling kind of op in a part."""
    present = Counter(node.category for node in part.ops)
    layer = next((each for each in LAYERS if each in present), None)
    if part.is_scope and (part.stored or len(part.ops) > 1):
        name = f"{part.name.rpartition('/')[2]} {part.module}"
        for each, pattern in _SPELLED_OUT.items():
            is_plausible = present[Category.MATMUL] > 1 if each is Category.ATTENTION else not layer
            if is_plausible and pattern.search(name):
                return each
    return layer or (part.ops[0].category if len(present) == 1 else Category.OTHER)


def _terminal_type(nodes: list[Node]) -> str:
    if len(nodes) > 1:
        return f"{len(nodes)} tensors"
    value = next(filter(None, (*nodes[0].outputs, *nodes[0].inputs)))
    return value.dtype or ""


def _op(node: Node) -> str:
    return plain_op(node.op)


def _stem(name: str) -> str:
    return re.sub(r"[\W_\d]", "", name).lower()


def _kind(part: Part) -> str:
    if part.module:
        return part.module
    if part.role not in ("", LAYER, SIDE_WORK, ARITHMETIC, "function"):
        return part.role
    if part.role in (LAYER, "function") and not part.children:
        telling = [node for node in part.ops if node.category in (*LAYERS, Category.ACTIVATION)]
        if telling:
            return ", ".join(list(dict.fromkeys(map(_op, telling)))[:_LISTED])
    if part.children or (part.is_scope and len(part.ops) > _LISTED):
        return ""
    if len(part.ops) <= _LISTED:
        return ", ".join(map(_op, part.ops))
    layers = [node for node in part.ops if node.category in LAYERS]
    common = [op for op, _ in Counter(map(_op, layers or part.ops)).most_common(_LISTED)]
    is_all = all(_op(node) in common for node in part.ops)
    return ", ".join(common if is_all else [*common, "…"])


def _contents(part: Part) -> str:
    """Count the ops of a group that neither a name nor a full list explains."""
    noun = "tensors" if all(node.kind.is_stored for node in part.ops) else "ops"
    is_named = part.is_scope and part.role not in (SIDE_WORK, ARITHMETIC)
    return "" if len(part.ops) <= _LISTED or is_named else f"{len(part.ops):,} {noun}"


def _weights(part: Part, shared: set[Node]) -> str:
    """List a layer's weights, or count a block's."""
    learned = [node for node in part.stored if node.kind is NodeKind.PARAMETER]
    stored = learned or part.stored
    if len(stored) > _LISTED or len({node.scope for node in stored}) > 1:
        counts = [element_count(node.outputs[0].shape) for node in stored]
        noun = "parameters each" if part.repeats > 1 and not part.reuses_weights else "parameters"
        sizes, spell = [count or 0 for count in counts], _rounded
        if not learned or None in counts:
            noun = "weights" if learned else "stored tensors"
            sizes, spell = [1] * len(stored), _in_full
        common = sum(size for node, size in zip(stored, sizes, strict=True) if node in shared)
        note = " (shared)" if common == sum(sizes) else f" ({spell(common)} shared)"
        return f"{spell(sum(sizes))} {noun}{note if common else ''}"
    return ", ".join(
        f"{_short_name(node)} {format_shape(node.outputs[0].shape)}"
        + (" (shared)" if node in shared else "")
        for node in stored
    )


def _short_name(node: Node) -> str:
    if 0 < len(node.name) <= _SHORT_NAME:
        return node.name
    return "weight" if node.kind is NodeKind.PARAMETER else node.kind


def _rounded(count: int) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**4, "K")):
        if count >= size * 0.9995:
            return f"{count / (1000 if suffix == 'K' else size):.3g}{suffix}"
    return _in_full(count)


def _in_full(count: int) -> str:
    return f"{count:,}"


def _literals(part: Part) -> str:
    """Show the numbers that one arithmetic op is given."""
    node = part.ops[0]
    if len(part.ops) > 1 or node.category is not Category.ELEMENTWISE:
        return ""
    tensors = (each.attrs.get("value") for each in node.producers() if each not in part.stored)
    numbers = [
        f"{number:.4g}" if isinstance(number := tensor.values[0], float) else str(number)
        for tensor in tensors
        if isinstance(tensor, Tensor) and tensor.values and len(tensor.values) == 1
    ]
    return f"with {', '.join(numbers)}" if numbers else ""


def _marks(part: Part) -> str:
    counts = Counter(node.mark for node in part.nodes if node.mark)
    if len(part.ops) == 1 and len(counts) == 1:
        return ""
    return ", ".join(f"{count:,} {mark}" for mark, count in counts.items())
