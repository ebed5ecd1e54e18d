"""See any neural network in TensorBoard."""

import importlib
from typing import TYPE_CHECKING

from exporter.api.checking import compare
from exporter.api.comparing import diff
from exporter.api.cutting import subgraph
from exporter.api.drawing import draw
from exporter.api.exporting import export_to_tensorboard, to_graph_def
from exporter.api.measuring import memory
from exporter.api.reading import read
from exporter.api.summarising import summary
from exporter.errors import ExportError, ExportWarning
from exporter.ir import Graph

if TYPE_CHECKING:
    from exporter.analysis.compare.result import Comparison
    from exporter.analysis.diff.result import Diff
    from exporter.writers.drawing import Drawing
    from exporter.writers.memory.result import Memory
    from exporter.writers.summary.result import Summary
else:  # Imported on first use, to keep `import exporter` quick.
    _RESULTS = {
        "Comparison": "exporter.analysis.compare.result",
        "Diff": "exporter.analysis.diff.result",
        "Drawing": "exporter.writers.drawing",
        "Memory": "exporter.writers.memory.result",
        "Summary": "exporter.writers.summary.result",
    }

    def __getattr__(name: str) -> type:
        if name not in _RESULTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_RESULTS[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_RESULTS]


__all__ = [
    "Comparison",
    "Diff",
    "Drawing",
    "ExportError",
    "ExportWarning",
    "Graph",
    "Memory",
    "Summary",
    "compare",
    "diff",
    "draw",
    "export_to_tensorboard",
    "memory",
    "read",
    "subgraph",
    "summary",
    "to_graph_def",
]
