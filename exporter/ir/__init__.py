"""The graph in which all frameworks and all outputs meet."""

from exporter.ir import dims
from exporter.ir.attrs import Attr, DTypeAttr, FunctionAttr, ShapeAttr
from exporter.ir.builder import GraphBuilder
from exporter.ir.dims import Dim
from exporter.ir.graph import Binding, Body, Graph, Measurement, Node, Profile, Scope, Value
from exporter.ir.statistics import Statistics
from exporter.ir.tensors import Shape, Tensor
from exporter.ir.validation import validate
from exporter.ir.vocabulary import BodyKind, Category, Mark, NodeKind
from exporter.ir.work import Formula, Work

__all__ = [
    "Attr",
    "Binding",
    "Body",
    "BodyKind",
    "Category",
    "DTypeAttr",
    "Dim",
    "Formula",
    "FunctionAttr",
    "Graph",
    "GraphBuilder",
    "Mark",
    "Measurement",
    "Node",
    "NodeKind",
    "Profile",
    "Scope",
    "Shape",
    "ShapeAttr",
    "Statistics",
    "Tensor",
    "Value",
    "Work",
    "dims",
    "validate",
]
