"""Tells weights from other stored tensors, by the part that each plays for the ops that read it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from exporter.ir import BodyKind, Graph, Node, NodeKind, Value, Work
from exporter.ir.algorithms import dependency_order
from exporter.ir.tensors import element_count
from exporter.ir.work import MULTIPLYING
from exporter.ops.elementwise import Elementwise, Quantization
from exporter.ops.indexing import Gather
from exporter.ops.kind import OpKind
from exporter.ops.op import MISFITS, Op, Operand, Setting
from exporter.ops.products import Embedding
from exporter.ops.table import OpTable

_QUANTISED = re.compile(r"q?u?int[1-8](x\d)?|int16|nf4|float[48](_\w+)?")
_ACCUMULATED = ("int32", "qint32", "uint32")
"""The dtypes of a product of quantised tensors, and so of its bias."""
_MOST_SCALINGS = 2


class Role(Enum):
    """What a stored tensor is to an op."""

    WEIGHT = auto()
    """An operand of a product, or its bias."""
    STATISTIC = auto()
    SETTING = auto()
    """Never learned: a quantiser's scale, the bound of a clip."""
    INITIAL = auto()
    """The first value of a loop variable."""
    OPERAND = auto()
    """Any other."""


def stored_roles(graph: Graph, table: OpTable) -> dict[Node, set[Role]]:
    """Return the roles of each weight and constant, seen through the ops that only prepare it."""
    roles: defaultdict[Node, set[Role]] = defaultdict(set)
    graphs = graph.graphs()
    for each in dependency_order(graphs, _bodies) if graphs[1:] else graphs:
        # The roles of a body's inputs are those of the operands that are passed for them.
        sources = {kind for kind in NodeKind if kind.is_stored}
        if each is not graph:
            sources.add(NodeKind.INPUT)
        for node in each.nodes:
            for position, value in enumerate(node.inputs if node.kind is NodeKind.OP else ()):
                if value and (source := table.behind(value, prepares).producer).kind in sources:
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
    """Return what a stored tensor counts as, in a format that does not say."""
    dtype, shape = (
        (node.outputs[0].dtype or "", node.outputs[0].shape) if node.outputs else ("", ())
    )
    if not shape or (roles and roles <= {Role.SETTING, Role.INITIAL}):
        return NodeKind.CONSTANT
    if roles == {Role.STATISTIC}:
        return NodeKind.BUFFER
    is_real = "float" in dtype or is_quantised(dtype)
    is_quantised_bias = Role.WEIGHT in roles and dtype in _ACCUMULATED
    return NodeKind.PARAMETER if is_real or is_quantised_bias else NodeKind.CONSTANT


def classify_stored(graph: Graph, table: OpTable) -> None:
    """Make each stored tensor a parameter, a buffer or a constant by its roles, in place.

    A lone number with axes, as exporters broadcast an epsilon, is a constant unless it is a bias.
    """
    roles = stored_roles(graph, table)
    learned: set[Node] = set()
    for node in graph.walk():
        kind = table.kind_of(node) if node.kind is NodeKind.OP else None
        is_biased = any(each.category in MULTIPLYING for each in node.producers())
        if kind and (not isinstance(kind, Elementwise) or (kind.function == "add" and is_biased)):
            sources = () if prepares(kind) else filter(None, node.inputs)
            learned.update(table.behind(value, prepares).producer for value in sources)
    for node in graph.walk():
        if node.kind.is_stored:
            is_lone = element_count(node.outputs[0].shape) == 1 and node not in learned
            node.kind = NodeKind.CONSTANT if is_lone else stored_as(node, roles.get(node, set()))
            if node.kind is not NodeKind.CONSTANT:
                node.attrs.pop("value", None)


def mark_constant_weights(
    graph: Graph, table: OpTable, may_be: Callable[[Node, set[Role]], bool] = lambda *_: True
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
            node.work = replace(node.work or Work(), stores=counts_as)


def mark_unlearned(graph: Graph, table: OpTable) -> None:
    """Make a buffer of each parameter that is only a setting or a statistic, in place."""
    for node, roles in stored_roles(graph, table).items():
        if node.kind is NodeKind.PARAMETER and roles and roles <= {Role.SETTING, Role.STATISTIC}:
            node.kind = NodeKind.BUFFER
            node.attrs.pop("trainable", None)


def prepares(kind: OpKind) -> bool:
    """Tell an op that only rearranges or dequantises what may be a weight."""
    return kind.keeps_elements or isinstance(kind, Quantization)


def is_quantised(dtype: str | None) -> bool:
    """Tell a dtype in which only a quantised weight is stored."""
    return bool(_QUANTISED.fullmatch(dtype or ""))


def weight_behind(value: Value, table: OpTable) -> Value:
    """Return what an operand is prepared from, even by a dequantisation that is spelled out."""
    for _ in range(_MOST_SCALINGS):
        node = table.behind(value, prepares).producer
        kind = table.kind_of(node) if node.kind is NodeKind.OP else None
        scales = [at for at in (0, 1) if kind and _dequantises(kind, Op(node, table), at)]
        value = (node.inputs[1 - scales[0]] if scales else None) or value
    return table.behind(value, prepares)


def _starts_variable(op: Op, position: int) -> bool:
    """Tell whether an operand is only the first value of something that a loop changes."""
    for body in op.node.bodies:
        for index, binding in enumerate(body.bindings if body.kind is BodyKind.BODY else ()):
            if binding.operand == position and binding.feedback is not None:
                following = body.graph.outputs[binding.feedback].inputs[0]
                source = following and op.table.behind(following).producer
                return source is not body.graph.inputs[index]
    return False


def _role(kind: OpKind, op: Op, position: int) -> Role | None:
    def is_among(*operands: Setting[Operand]) -> bool:
        return any(op.has(each) and op.position(each) == position for each in operands)

    if isinstance(kind, Quantization) and is_among(kind.data):
        return Role.WEIGHT if op.tensor(position).dtype in _ACCUMULATED else None
    if prepares(kind):
        return None if is_among(kind.data) else Role.SETTING
    if is_among(*kind.settings) or _dequantises(kind, op, position):
        return Role.SETTING
    if is_among(*kind.statistics):
        return Role.STATISTIC
    return Role.WEIGHT if kind.category in MULTIPLYING else Role.OPERAND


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
    with suppress(*MISFITS):
        return op.node.inputs[1 - position] if op.get(kind.function) in applying else None
    return None


def _awaits_scale(value: Value, table: OpTable, depth: int) -> bool:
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
        return source.dtype in _ACCUMULATED
    # A zero point may come first, or the one scale of the other operand of a product.
    first = _other_operand(kind, Op(node, table), 1) if depth else None
    second = node.inputs[-1] if first else None
    if not (first and second and isinstance(kind, Elementwise)):
        return False
    is_unfinished = kind.function == "subtract" or (
        second.shape == () and second.producer.kind is NodeKind.OP and second.port > 0
    )
    return is_unfinished and _awaits_scale(first, table, depth - 1)


def _source(value: Value, table: OpTable) -> Value:
    return table.behind(value, lambda kind: kind.keeps_elements)
