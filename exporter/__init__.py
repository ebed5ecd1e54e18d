"""See any neural network in TensorBoard."""

import importlib
from typing import TYPE_CHECKING

from exporter.api.compare import compare
from exporter.api.diff import diff
from exporter.api.draw import draw
from exporter.api.export import export_to_tensorboard, to_graph_def
from exporter.api.memory import memory
from exporter.api.read import read
from exporter.api.subgraph import subgraph
from exporter.api.summary import summary
from exporter.errors import ExportError, ExportWarning
from exporter.ir import Graph
from exporter.version import __version__

if TYPE_CHECKING:
    from exporter.reports.compare.result import Comparison
    from exporter.reports.diff.result import Diff
    from exporter.reports.memory.result import Memory
    from exporter.reports.summary.result import Summary
    from exporter.writers.drawing import Drawing
else:  # Imported on first use, to keep `import exporter` quick.
    _RESULTS = {
        "Comparison": "exporter.reports.compare.result",
        "Diff": "exporter.reports.diff.result",
        "Drawing": "exporter.writers.drawing",
        "Memory": "exporter.reports.memory.result",
        "Summary": "exporter.reports.summary.result",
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
    "__version__",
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
