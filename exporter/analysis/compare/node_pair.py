"""The same place in both models."""

from __future__ import annotations

from dataclasses import dataclass

from exporter.ir import Node


@dataclass(frozen=True, slots=True)
class NodePair:
    """A node of each model."""

    node_a: Node
    node_b: Node

    @property
    def path_a(self) -> str:
        """Return the node's scope and name in the first model."""
        return self.node_a.path

    @property
    def path_b(self) -> str:
        """Return the node's scope and name in the second model."""
        return self.node_b.path
