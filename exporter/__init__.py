"""See any neural network in TensorBoard."""

from exporter.api import read
from exporter.errors import ExportError, ExportWarning
from exporter.ir import Graph

__all__ = ["ExportError", "ExportWarning", "Graph", "read"]
