"""See any neural network in TensorBoard."""

from exporter.api.exporting import export_to_tensorboard, to_graph_def
from exporter.api.reading import read
from exporter.errors import ExportError, ExportWarning
from exporter.ir import Graph

__all__ = [
    "ExportError",
    "ExportWarning",
    "Graph",
    "export_to_tensorboard",
    "read",
    "to_graph_def",
]
