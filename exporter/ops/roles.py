"""Tells weights from other stored tensors, by the part that each plays for the ops that read it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from enum import Enum, auto

from exporter.ir import Graph, Node, NodeKind, Work
from exporter.ir.work import MULTIPLYING
from exporter.ops.elementwise import Quantization
from exporter.ops.kind import OpKind
from exporter.ops.op import Op
from exporter.ops.table import OpTable

_STORED = (NodeKind.PARAMETER, NodeKind.BUFFER, NodeKind.CONSTANT)
_QUANTISED = ("int2", "uint2", "int4", "uint4", "int8", "uint8", "int16", "qint8", "quint8")


class Role(Enum):
    """What a stored tensor is to an op."""

    WEIGHT = auto()
    """An operand of a product, or its bias."""
    STATISTIC = auto()
    SETTING = auto()
    """Never learned: a quantiser's scale, the bound of a clip."""
    OPERAND = auto()
    """Any other."""


def stored_roles(graph: Graph, table: OpTable) -> dict[Node, set[Role]]:
    """Return the roles of each weight and constant, seen through the ops that only prepare it."""
    roles: defaultdict[Node, set[Role]] = defaultdict(set)
    for node in graph.walk():
        if node.kind is not NodeKind.OP:
            continue
        kind = table.kind_of(node)
        for position, value in enumerate(node.inputs):
            source = value and table.behind(value, _prepares).producer
            if (
                source
                and source.kind in _STORED
                and (role := _role(kind, Op(node, table), position))
            ):
                roles[source].add(role)
    return roles


def stored_as(node: Node, roles: set[Role]) -> NodeKind:
    """Return what a stored tensor counts as, in a format that does not say."""
    dtype, shape = (
        (node.outputs[0].dtype or "", node.outputs[0].shape) if node.outputs else ("", ())
    )
    if not shape or roles == {Role.SETTING}:
        return NodeKind.CONSTANT
    if roles == {Role.STATISTIC}:
        return NodeKind.BUFFER
    is_real = "float" in dtype or dtype in _QUANTISED
    is_quantised_bias = Role.WEIGHT in roles and dtype in ("int32", "qint32", "uint32")
    return NodeKind.PARAMETER if is_real or is_quantised_bias else NodeKind.CONSTANT


def mark_constant_weights(graph: Graph, table: OpTable) -> None:
    """Find the weights of a frozen model, which stores them all as constants, in place."""
    constants = []
    for node in graph.walk():
        if node.kind is NodeKind.PARAMETER:
            return
        if node.kind is NodeKind.CONSTANT and node.outputs and node.outputs[0].shape:
            constants.append(node)
    roles = stored_roles(graph, table) if constants else {}
    for node in constants:
        if (counts_as := stored_as(node, roles.get(node, set()))) is not NodeKind.CONSTANT:
            node.work = replace(node.work or Work(), stores=counts_as)


def _prepares(kind: OpKind) -> bool:
    return kind.keeps_elements or isinstance(kind, Quantization)


def _role(kind: OpKind, op: Op, position: int) -> Role | None:
    def is_among(*operands: object) -> bool:
        return any(op.has(each) and op.position(each) == position for each in operands)  # type: ignore[arg-type]

    if _prepares(kind):
        return None if is_among(kind.data) else Role.SETTING
    if is_among(*kind.settings):
        return Role.SETTING
    if is_among(*kind.statistics):
        return Role.STATISTIC
    return Role.WEIGHT if kind.category in MULTIPLYING else Role.OPERAND
