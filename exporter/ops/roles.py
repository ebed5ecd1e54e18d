"""Tells weights from other stored tensors, by the part that each plays for the ops that read it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from exporter.ir import BodyKind, Graph, Node, NodeKind, Value
from exporter.ir.algorithms import dependency_order
from exporter.ir.dtypes import ACCUMULATED, is_quantised
from exporter.ir.tensors import element_count
from exporter.ir.work import MULTIPLYING
from exporter.ops.kind import OpKind, amend
from exporter.ops.kinds.creation import Assignment
from exporter.ops.kinds.elementwise import Elementwise, Quantization
from exporter.ops.kinds.indexing import Gather
from exporter.ops.kinds.products import Embedding
from exporter.ops.op import Lookup, Op, Operand, Setting
from exporter.ops.table import Table

_MOST_SCALINGS = 2
_STATE_NAME = re.compile(
    r"(^|[/_])((moving|running)_(mean|variance|var)|ExponentialMovingAverage)(_\d+)?($|/)"
)
_LEARNED_NAME = re.compile(r"(^|[/_.])(weight|kernel|bias|gamma|beta)(_\d+)?($|[/:])")
_DOUBTFUL = (
    "The model does not say which of its tensors were learned. Parameters include some that no "
    "layer has as its weight, and that may be running statistics or fixed tables."
)


class Role(Enum):
    """What a stored tensor is to an op."""

    WEIGHT = auto()
    """An operand of a product, or its bias."""
    STATISTIC = auto()
    SETTING = auto()
    """Never learned: a quantiser's scale, the bound of a clip."""
    INITIAL = auto()
    """The first value of a loop variable."""
    WRITTEN = auto()
    """Changed by each run."""
    ARITHMETIC = auto()
    """An operand of elementwise arithmetic that is no bias. It may be learned, or may not."""
    OPERAND = auto()
    """Any other."""


def stored_roles(graph: Graph, table: Table) -> dict[Node, set[Role]]:
    """Return the roles of each weight and constant, seen through the ops that only prepare it."""
    roles: defaultdict[Node, set[Role]] = defaultdict(set)
    graphs = graph.graphs()
    for each in dependency_order(graphs, _bodies) if graphs[1:] else graphs:
        # The roles of a body's inputs are those of the operands that are passed for them.
        sources = {kind for kind in NodeKind if kind.is_stored}
        if each is not graph:
            sources.add(NodeKind.INPUT)
        for node in each.nodes:
            for position, value in enumerate(node.inputs):
                source = value and table.source_of(value, only_rearranges).producer
                if source and source.kind in sources and node.kind is NodeKind.OP:
                    if _starts_variable(Op(node, table), position):
                        roles[source].add(Role.INITIAL)
                    elif formals := _formals(node, position):
                        roles[source].update(*(roles[formal] for formal in formals))
                    elif role := _role(table.kind_of(node), Op(node, table), position):
                        roles[source].add(role)
    return roles


def _bodies(graph: Graph) -> list[Graph]:
    return [body.graph for node in graph.nodes for body in node.bodies]


def _formals(node: Node, position: int) -> list[Node]:
    """Return the inputs of a node's bodies for which one of its operands is passed."""
    return [
        body.graph.inputs[index]
        for body in node.bodies
        for index, binding in enumerate(body.bindings)
        if binding.operand == position
    ]


def stored_as(node: Node, roles: set[Role]) -> NodeKind:
    """Return what a stored tensor counts as in a format that does not say, and note any doubt."""
    value = next(iter(node.outputs), None)
    dtype = (value and value.dtype) or ""
    if not (value and value.shape) or (roles and roles <= {Role.SETTING, Role.INITIAL}):
        return NodeKind.CONSTANT
    if roles == {Role.STATISTIC}:
        return NodeKind.BUFFER
    if roles == {Role.ARITHMETIC} and "float" in dtype and element_count(value.shape) != 1:
        _note_doubt(node)
    is_real = "float" in dtype or is_quantised(dtype)
    is_quantised_bias = Role.WEIGHT in roles and dtype in ACCUMULATED
    return NodeKind.PARAMETER if is_real or is_quantised_bias else NodeKind.CONSTANT


def classify_stored(graph: Graph, table: Table) -> None:
    """Make each stored tensor a parameter, a buffer or a constant by its roles, in place.

    A lone number with axes, as exporters broadcast an epsilon, is a constant unless it is a bias.
    """
    roles = stored_roles(graph, table)
    learned: set[Node] = set()
    for node in graph.walk():
        kind = table.kind_of(node) if node.kind is NodeKind.OP else None
        if kind and not (only_rearranges(kind) or _is_arithmetic(kind, node)):
            sources = filter(None, node.inputs)
            learned.update(table.source_of(value, only_rearranges).producer for value in sources)
    for node in graph.walk():
        if node.kind.is_stored:
            is_lone = element_count(node.outputs[0].shape) == 1 and node not in learned
            node.kind = NodeKind.CONSTANT if is_lone else stored_as(node, roles.get(node, set()))
            if node.kind is not NodeKind.CONSTANT:
                node.attrs.pop("value", None)


def mark_constant_weights(
    graph: Graph, table: Table, may_be: Callable[[Node, set[Role]], bool] = lambda *_: True
) -> None:
    """Find the weights of a frozen model, which stores them all as constants, in place.

    With `may_be`, a format rules out the constants of which it knows better.
    """
    constants = []
    for node in graph.walk():
        if node.kind is NodeKind.PARAMETER:
            return
        if node.kind is NodeKind.CONSTANT and node.outputs and node.outputs[0].shape:
            constants.append(node)
    roles = stored_roles(graph, table) if constants else {}
    for node in constants:
        own = roles.get(node, set())
        if may_be(node, own) and (counts_as := stored_as(node, own)) is not NodeKind.CONSTANT:
            amend(node, stores=counts_as)
            if counts_as is NodeKind.PARAMETER and own == {Role.ARITHMETIC}:
                _note_doubt(node)


def mark_unlearned(graph: Graph, table: Table) -> dict[Node, set[Role]]:
    """Make a buffer of each parameter that is a setting or a statistic. Return the roles."""
    roles = stored_roles(graph, table)
    for node, own in roles.items():
        is_unlearned = own == {Role.SETTING} or (Role.STATISTIC in own and Role.WEIGHT not in own)
        if node.kind is NodeKind.PARAMETER and is_unlearned:
            node.kind = NodeKind.BUFFER
            node.attrs.pop("trainable", None)
    return roles


def mark_state(graph: Graph, table: Table) -> None:
    """Do the same where variables hold both weights and state, such as an optimizer's.

    One that is not trainable may be either: a frozen weight is applied, and is never written.
    """
    variables = [node for node in graph.walk() if node.kind is NodeKind.PARAMETER and node.outputs]
    roles = mark_unlearned(graph, table) if variables else {}
    for node in variables:
        own, value = roles.get(node, set()), node.outputs[0]
        if node.kind is NodeKind.BUFFER or node.attrs.get("trainable") or Role.WEIGHT in own:
            continue
        is_applied = value.shape and own & {Role.ARITHMETIC, Role.OPERAND}
        is_state = "trainable" in node.attrs and (Role.WRITTEN in own or not is_applied)
        is_count = (value.dtype or "").startswith((*ACCUMULATED, "int64", "bool", "string"))
        if is_state or is_count or any(map(_STATE_NAME.search, (node.path, value.name or ""))):
            node.kind = NodeKind.BUFFER
            node.attrs.pop("trainable", None)
        elif Role.OPERAND not in own:
            _note_doubt(node)


def _note_doubt(node: Node) -> None:
    """Have a summary say that a parameter may not be one, unless its name tells."""
    names = (node.path, node.original_name, node.outputs[0].name)
    if not any(map(_LEARNED_NAME.search, filter(None, names))):
        amend(node, note=_DOUBTFUL)


def _is_arithmetic(kind: OpKind, node: Node) -> bool:
    """Tell an elementwise op, unless it adds a bias to a product."""
    is_biased = any(each.category in MULTIPLYING for each in node.producers())
    return isinstance(kind, Elementwise) and not (kind.function == "add" and is_biased)


def only_rearranges(kind: OpKind) -> bool:
    """Tell an op that only rearranges or dequantises what may be a weight."""
    return kind.keeps_elements or isinstance(kind, Quantization)


def weight_behind(value: Value, table: Table) -> Value:
    """Return what an operand is prepared from, even by a dequantisation that is spelled out."""
    for _ in range(_MOST_SCALINGS):
        node = table.source_of(value, only_rearranges).producer
        kind = table.kind_of(node) if node.kind is NodeKind.OP else None
        scales = [at for at in (0, 1) if kind and _dequantises(kind, Op(node, table), at)]
        value = (node.inputs[1 - scales[0]] if scales else None) or value
    return table.source_of(value, only_rearranges)


def _starts_variable(op: Op, position: int) -> bool:
    """Tell whether an operand is only the first value of something that a loop changes."""
    for body in op.node.bodies:
        for index, binding in enumerate(body.bindings):
            is_passed = body.kind is BodyKind.BODY and binding.operand == position
            if is_passed and binding.feedback is not None:
                following = body.graph.outputs[binding.feedback].inputs[0]
                source = following and op.table.source_of(following).producer
                return source is not body.graph.inputs[index]
    return False


def _role(kind: OpKind, op: Op, position: int) -> Role | None:
    def is_among(*operands: Setting[Operand]) -> bool:
        return any(op.has(each) and op.position(each) == position for each in operands)

    if isinstance(kind, Quantization) and is_among(kind.data):
        return Role.WEIGHT if op.tensor(position).dtype in ACCUMULATED else None
    if only_rearranges(kind):
        return None if is_among(kind.data) else Role.SETTING
    if is_among(*kind.settings) or _dequantises(kind, op, position):
        return Role.SETTING
    if is_among(*kind.statistics):
        return Role.STATISTIC
    if isinstance(kind, Assignment):
        with suppress(ValueError):
            return Role.WRITTEN if is_among(kind.data) and op.flag(kind.updates) else None
        return None
    if kind.category in MULTIPLYING:
        return Role.WEIGHT
    return Role.ARITHMETIC if _is_arithmetic(kind, op.node) else Role.OPERAND


def _dequantises(kind: OpKind, op: Op, position: int) -> bool:
    """Tell the scale or zero point in a dequantisation that is spelled out as arithmetic."""
    other = _other_operand(kind, op, position)
    if other is None or (own := op.node.inputs[position]) is None:
        return False
    if is_quantised(_source(own, op.table).dtype):  # Of two such, the larger is the weight.
        own_count, other_count = element_count(own.shape), element_count(other.shape)
        if own_count is None or other_count is None or own_count >= other_count:
            return False
    return _awaits_scale(other, op.table, _MOST_SCALINGS)


def _other_operand(kind: OpKind, op: Op, position: int) -> Value | None:
    """Return what an operand multiplies, divides, or is subtracted from."""
    if not isinstance(kind, Elementwise) or len(op.node.inputs) != 2:
        return None
    applying = ("multiply", "divide", "subtract") if position else ("multiply",)
    with suppress(ValueError):
        return op.node.inputs[1 - position] if op.get(kind.function) in applying else None
    return None


def _awaits_scale(value: Value, table: Lookup, depth: int) -> bool:
    """Tell a quantised weight, a product of integers, and the scale that a quantiser has found."""
    source = _source(value, table)
    node = source.producer
    if node.kind is not NodeKind.OP:
        return node.kind.is_stored and is_quantised(source.dtype)
    kind = table.kind_of(node)
    if isinstance(kind, Gather | Embedding):
        rows = kind.weight if isinstance(kind, Embedding) else kind.data
        op = Op(node, table)
        looked_up = node.inputs[op.position(rows)] if depth and op.has(rows) else None
        return looked_up is not None and _awaits_scale(looked_up, table, depth - 1)
    if isinstance(kind, Quantization):
        return source.port > 0
    if kind.category in MULTIPLYING:
        return source.dtype in ACCUMULATED
    # A zero point may come first, or the one scale of the other operand of a product.
    first = _other_operand(kind, Op(node, table), 1) if depth else None
    second = node.inputs[-1] if first else None
    if not (first and second and isinstance(kind, Elementwise)):
        return False
    is_unfinished = kind.function == "subtract" or (
        second.shape == () and second.producer.kind is NodeKind.OP and second.port > 0
    )
    return is_unfinished and _awaits_scale(first, table, depth - 1)


def _source(value: Value, table: Lookup) -> Value:
    return table.source_of(value, lambda kind: kind.keeps_elements)
