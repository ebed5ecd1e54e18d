"""Finds where values die or explode, and where the gradient vanishes."""

from __future__ import annotations

import math

from exporter.analysis.diagnosis.flow import Finding, Flow
from exporter.ir import Category, Mark, Node, NodeKind, Statistics, Value
from exporter.ir.dtypes import LARGEST_HALF
from exporter.ir.statistics import is_floating
from exporter.ir.work import MULTIPLYING
from exporter.running.statistics import MOSTLY_ZEROS

_VANISHED = 1e-6
"""A gradient has vanished when its norm is this share of the largest at any layer's output."""

_TOO_MANY_FOR_CHANCE = 32
"""Fewer units than this may all be off for one example, in a healthy layer."""

_FEWEST_ROWS, _FEWEST_IMAGES = 32, 8
"""How many it takes to say of one unit that it is off for all inputs."""

_LONGEST_MASK = 5
"""How many nodes may lie between a signal and the mask that is made from it."""

_RECTIFIERS = ("relu", "relu6", "gelu", "hard_silu", "hard_swish", "hard_sigmoid")
_LAYERS = MULTIPLYING | {Category.NORMALIZATION}
_NEVER_DEAD = (Category.MOVEMENT, Category.REDUCTION, Category.SHAPE, Category.POOLING)


def dead_layers(flow: Flow) -> list[Finding]:
    """Return the activations that turn a signal into nothing but zeros."""
    layers = [node for node in flow.forward if node.category in _LAYERS or _weights(flow, node)]
    learned = flow.after(layers) | {node for node in layers if _fused_rectifier(node)}
    return [
        Finding(node, Mark.DEAD, f"{flow.name(node)} gives nothing but zeros{text}")
        for node in flow.forward
        if node in learned and flow.computes(node)
        if (text := _why_dead(flow, node) or _dead_units(flow, node))
    ]


def _dead_units(flow: Flow, node: Node) -> str | None:
    """Say how many of a layer's units are off for each of many inputs, if nearly all are."""
    is_gate = node.category is Category.ACTIVATION or _fused_rectifier(node)
    result = _floats(node.outputs[0]) if is_gate and len(node.outputs) == 1 else None
    if result is None or not result.units or _is_zero(result):
        return None
    near = [node]
    for _ in range(_LONGEST_MASK):  # The units are on the axis that the layer's weights have too.
        if weights := [x for each in near for x in _weights(flow, each)]:
            break
        near = [value.producer for each in near for value in flow.reads[each]]
    shape = node.outputs[0].shape or ()
    has_few_images = len(shape) > 3 and isinstance(shape[0], int) and shape[0] < _FEWEST_IMAGES
    for units, live in result.units:
        rows = result.elements // units
        is_layers = units >= _TOO_MANY_FOR_CHANCE and any(units in (x.shape or ()) for x in weights)
        is_varied = result.elements - result.zeros < 0.95 * live * rows  # Not one input, repeated.
        is_telling = rows >= _FEWEST_ROWS and is_varied and not has_few_images
        if is_layers and is_telling and live <= (1 - MOSTLY_ZEROS) * units:
            return f" in {units - live:,} of its {units:,} units, for all of the inputs."
    return None


def _why_dead(flow: Flow, node: Node) -> str | None:
    """Zeros that come from zeros, such as a new LoRA adapter's, are there on purpose."""
    result = _floats(node.outputs[0]) if len(node.outputs) == 1 else None
    if result is None or not _is_zero(result) or node.category in _NEVER_DEAD:
        return None
    operands = [x for x in flow.reads[node] if not _is_scalar(x)]
    if fused := _fused_rectifier(node):  # What that gets is not seen.
        factors = [x.statistics for x in operands if len(x.shape or ()) > 1]
        has_signal = factors and all(each and each.magnitude for each in factors)
        if has_signal and result.elements >= _TOO_MANY_FOR_CHANCE:
            return f". Its {fused} gets nothing above zero."
        return None
    signal = next((x for x in operands if _is_only_signal(flow, x, operands)), None)
    given = _floats(signal) if signal else None
    if given is None or given.elements != result.elements or not given.magnitude:
        return None
    is_gate = node.category is Category.ACTIVATION or "dropout" in node.op.lower()
    is_rectifier = given.maximum <= 0 and (node.category is Category.ELEMENTWISE or node.bodies)
    is_sure = result.elements >= _TOO_MANY_FOR_CHANCE or 0 < 4 * given.std < -given.mean
    if (is_gate or is_rectifier) and is_sure:
        return f". Its input runs from {given.minimum:.3g} to {given.maximum:.3g}."
    return None


def _fused_rectifier(node: Node) -> str | None:
    """Return the activation that a layer ends in, if that can give exact zeros."""
    name = str(node.attrs.get("activation") or node.attrs.get("fused_activation_function")).lower()
    is_fused = node.category is not Category.ACTIVATION and name in _RECTIFIERS
    return name if is_fused else None


def _is_only_signal(flow: Flow, signal: Value, operands: list[Value]) -> bool:
    """Tell whether the other operands only spell out a rectifier, as in `x * (x > 0)`."""
    source = signal
    while not flow.computes(source.producer) and len(flow.reads[source.producer]) == 1:
        (source,) = flow.reads[source.producer]

    def roots(value: Value, steps: int) -> set[Value]:
        reads = flow.reads[value.producer]
        if value is source or not (steps and reads):
            return set() if _is_literal(value) else {value}
        return set().union(*(roots(each, steps - 1) for each in reads))

    others = list(operands)
    others.remove(signal)
    if not all(x.statistics and x.statistics.minimum == x.statistics.maximum for x in others):
        return False
    return not others or set().union(*(roots(x, _LONGEST_MASK) for x in others)) == {source}


def explosions(flow: Flow) -> list[Finding]:
    """Return where values outgrow half precision, if a layer or an output gets them so.

    What is large only between layers does no harm, unless it is summed, as a norm's squares are.
    """
    origins: dict[Value, Node | None] = {}
    peaks: dict[Node, tuple[float, Node]] = {}
    harmful: dict[Node | None, None] = {}
    for node in flow.forward:
        given = [origins[value] for value in flow.reads[node] if value in origins]
        origin = next(filter(None, given), None)
        for value in node.outputs:
            found = _floats(value)
            if found and found.magnitude > LARGEST_HALF and not _is_literal(value):
                if not (given or _is_mask(flow, node, found)):
                    origin = node
                origins[value] = origin
                if origin and found.magnitude > peaks.get(origin, (0.0,))[0]:
                    peaks[origin] = (found.magnitude, node)
            elif given and value.statistics is None:
                origins[value] = origin
        is_result = node in flow.ends and not all(map(_is_scalar, flow.reads[node]))
        if node.category in _LAYERS or is_result or _sums_squares(flow, node, origin):
            harmful[origin] = None
    return [_explosion(flow, node, *peaks[node]) for node in harmful if node]


def _sums_squares(flow: Flow, node: Node, origin: Node | None) -> bool:
    """Tell a spelled-out norm that a copy in half precision would compute in that."""
    if origin is None or node.category is not Category.REDUCTION or origin.attrs.get("upcast"):
        return False
    is_square = origin.category is Category.ELEMENTWISE and node in flow.readers[origin]
    return is_square and not all(map(_is_scalar, node.outputs))


def _explosion(flow: Flow, node: Node, peak: float, at: Node) -> Finding:
    own = max(found.magnitude for found in map(_floats, node.outputs) if found)
    verb = "is the first op to reach" if node.kind is NodeKind.OP else "holds"
    text = f"{flow.name(node)} {verb} {own:.3g}, and float16 ends at {LARGEST_HALF:,.0f}."
    growth = f" The values grow to {peak:.3g} in {at.path!r}." if peak > 2 * own else ""
    return Finding(node, Mark.TOO_LARGE, text + growth)


def _is_mask(flow: Flow, node: Node, found: Statistics) -> bool:
    """Tell large values that were put there: as a mask, a filler or a table."""
    if node.kind in (NodeKind.CONSTANT, NodeKind.BUFFER):
        return True
    if node.category in MULTIPLYING:
        return False
    literals = [float(x) for x in node.attrs.values() if isinstance(x, int | float)]
    literals += (x.statistics.mean for x in flow.reads[node] if x.statistics and _is_literal(x))
    is_filled = any(math.isclose(abs(x), found.magnitude, rel_tol=0.01) for x in literals)
    return is_filled or found.maximum <= LARGEST_HALF


def vanishing_gradients(flow: Flow) -> list[Finding]:
    """Return the ops that get a gradient, and before which no weight or value gets one to speak of.

    A small gradient on a side branch is common, as behind a layer scale or in a key's bias.
    """
    layers = (node for node in flow.forward if _weights(flow, node))
    largest = max((_norm(value) for node in layers for value in node.outputs), default=0.0)
    if not 0 < largest < math.inf:
        return []
    floor, findings = largest * _VANISHED, []
    best: dict[Node, float] = {}
    """The largest gradient of all that a node depends on."""
    learning: set[Node] = set()
    inputs = [node for node in flow.forward if node.kind is NodeKind.INPUT and not flow.reads[node]]
    fed = flow.after(inputs).union(inputs)
    for node in flow.forward:
        reads = flow.reads[node]
        best[node] = max((max(best.get(x.producer, 0.0), _norm(x)) for x in reads), default=0.0)
        is_trained = any(x.gradient and len(x.shape or ()) > 1 for x in _weights(flow, node))
        if is_trained or any(value.producer in learning for value in reads):
            learning.add(node)
        # A weight's gradient sums over the batch, so it may be the first that is above the floor.
        weights = (x for x in reads if x.producer not in fed and node in fed)
        arriving = max(map(_norm, (*node.outputs, *weights)), default=0.0)
        if not floor <= arriving < math.inf or not flow.computes(node):
            continue
        for value in reads:
            left = max(_norm(value), best.get(value.producer, 0.0))
            is_starved = value.gradient and value.producer in learning and left < floor
            if is_starved and not _is_gated(flow, node, value):
                text = (
                    f"The gradient vanishes at {flow.name(node)}: before it the norm is at most "
                    f"{left:.3g}, and after it up to {largest:.3g}."
                )
                findings.append(Finding(node, Mark.VANISHING, text))
                break
    return findings


def _is_gated(flow: Flow, node: Node, value: Value) -> bool:
    """Tell whether an op multiplies by something that starts at zero, or nearly."""
    others = [x for x in flow.reads[node] if x is not value and x.statistics]
    if node.category in MULTIPLYING:  # A bias of zeros stops no gradient.
        others = [x for x in others if len(x.shape or ()) > 1]
    elif node.category is Category.NORMALIZATION:
        others = [x for x in _weights(flow, node) if x.statistics][:1]
    return any(x.statistics and x.statistics.magnitude < 10 * _VANISHED for x in others)


def _weights(flow: Flow, node: Node) -> list[Value]:
    return [value for value in flow.reads[node] if value.producer.kind is NodeKind.PARAMETER]


def _norm(value: Value) -> float:
    found = value.gradient
    return 0.0 if found is None else math.inf if found.non_finite_share else found.norm


def _floats(value: Value) -> Statistics | None:
    return value.statistics if is_floating(value.dtype) else None


def _is_zero(found: Statistics) -> bool:
    return found.zeros == found.elements


def _is_scalar(value: Value) -> bool:
    return value.shape is not None and all(size == 1 for size in value.shape)


def _is_literal(value: Value) -> bool:
    return value.producer.kind is NodeKind.CONSTANT and _is_scalar(value)
