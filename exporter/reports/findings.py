"""What a report has found, one sentence at a time, for whatever shows it beside the graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from exporter.ir import Node
from exporter.ir.attrs import format_attr
from exporter.ir.graph import Reason

REASON_ATTRS = ("error", "causes", "changes", "changed_values")
"""The attributes that say why a node is marked. Unlike its `reasons`, a log keeps them."""


class Finding(NamedTuple):
    """One thing that is wrong or has changed."""

    node: Node | None
    kind: str
    text: str
    """In the words of the printed report."""

    @property
    def path(self) -> str | None:
        """Return that of its node, if it has one."""
        return self.node.path if self.node else None


def attach(findings: Iterable[Finding], shown: Mapping[Node, Node]) -> tuple[Reason, ...]:
    """Give each finding to the node that shows its own, and return those that have none."""
    for node in shown.values():
        node.reasons = ()
    elsewhere = []
    for rank, (own, kind, text) in enumerate(findings):
        if own and own in shown:
            shown[own].reasons += (Reason(rank, kind, text),)
        else:
            elsewhere.append(Reason(rank, kind, f"{own.path}: {text}" if own else text))
    return tuple(elsewhere)


def reasons_of(node: Node) -> tuple[Reason, ...]:
    """Return what was found at a node. Where no report says, its attributes or its mark do."""
    if node.reasons or not node.mark:
        return node.reasons
    attrs = (node.attrs[key] for key in REASON_ATTRS if key in node.attrs)
    texts = (
        format_attr(x) for attr in attrs for x in (attr if isinstance(attr, tuple) else [attr])
    )
    return (Reason(0, node.mark, "; ".join(texts) or f"It is marked as {node.mark}."),)
