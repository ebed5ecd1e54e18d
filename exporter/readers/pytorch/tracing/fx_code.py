"""The original modules and lines behind the code that `torch.fx` generates."""

from __future__ import annotations

from types import FrameType

import torch

from exporter.readers.aten.fx_metadata import (
    RecordedCall,
    RecordedCalls,
    source_and_step,
    with_unique_leaf,
)
from exporter.readers.pytorch import compat


class GeneratedCode:
    """One call of a `GraphModule`, whose `forward` has a line for each node."""

    def __init__(self, module: torch.fx.GraphModule, calls: RecordedCalls) -> None:
        self.calls = calls
        self._nodes = list(module.graph.nodes)
        self._lines: dict[int, int | None] = compat.NODES_BY_LINE.of(module) or {}

    def origin(self, frame: FrameType) -> tuple[RecordedCall, str | None, str | None]:
        """Return the call, source line and step of the node that a frame is running."""
        index = self._lines.get(frame.f_lineno - frame.f_code.co_firstlineno)
        node = None if index is None or index >= len(self._nodes) else self._nodes[index]
        meta = node.meta if node else {}
        stack = [
            (key, path, getattr(cls, "__name__", str(cls)))
            for key, (path, cls) in (meta.get("nn_module_stack") or {}).items()
        ]
        if stack and node:
            call_name, called = (meta.get("source_fn_stack") or [("", None)])[-1]
            if node.op == "call_module" and node.target == stack[-1][1]:
                stack = with_unique_leaf(stack, node.name)
            elif isinstance(called, type) and called.__name__ == stack[-1][2].rpartition(".")[2]:
                stack = with_unique_leaf(stack, call_name)
        return self.calls.innermost(stack), *source_and_step(meta.get("stack_trace") or "")
