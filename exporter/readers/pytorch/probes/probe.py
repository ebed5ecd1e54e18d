"""What a recorder tells those that study the call along with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from exporter.ir import GraphBuilder, Node, Value
from exporter.readers.pytorch.tracing.invocations import Invocation
from exporter.reporting import Warn


class Probe:
    """Does nothing. A subclass overrides what it needs, and its own ops are not recorded."""

    def run(self, call: Invocation, op: Callable[[], Any]) -> Any:
        """Run an op, and return its result."""
        return op()

    def holds(self, tensor: torch.Tensor, value: Value) -> None:
        """Hear that a tensor holds a value now."""

    def ran(self, node: Node) -> None:
        """Hear of the node of the op that ran last, after hearing of its outputs."""

    def finish(self, builder: GraphBuilder, warn: Warn) -> None:
        """Add what was found to the graph, which ends in its outputs or in a failed node."""
