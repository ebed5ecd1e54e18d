"""See any neural network in TensorBoard."""

from exporter.api.comparing import diff
from exporter.api.cutting import subgraph
from exporter.api.drawing import draw
from exporter.api.exporting import export_to_tensorboard, to_graph_def
from exporter.api.reading import read
from exporter.api.summarising import summary
from exporter.errors import ExportError, ExportWarning
from exporter.ir import Graph

__all__ = [
    "ExportError",
    "ExportWarning",
    "Graph",
    "diff",
    "draw",
    "export_to_tensorboard",
    "read",
    "subgraph",
    "summary",
    "to_graph_def",
]
