"""From a file of StableHLO or HLO to the graph."""

from __future__ import annotations

import re

from exporter.errors import MalformedError, UsageError
from exporter.ir import Graph
from exporter.ir.text import name_some
from exporter.readers.hlo.conversion import convert
from exporter.readers.hlo.hlo_text import parse_hlo
from exporter.readers.hlo.mlir_text import parse_mlir
from exporter.readers.hlo.ops import TABLE
from exporter.readers.hlo.program import Module
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.shapes import infer_shapes, size_inputs

_SPECIFICATION = re.compile(r"args\[\d+\]\S*\.shape = \(([^()]*)\)")


def read_stablehlo(file: ModelFile, request: Request) -> Graph:
    """Read MLIR text."""
    return _read(parse_mlir(file), request)


def read_hlo(file: ModelFile, request: Request) -> Graph:
    """Read HLO text."""
    return _read(parse_hlo(file), request)


def _read(module: Module, request: Request) -> Graph:
    if not module.functions:
        raise MalformedError("it defines no function")
    module.entry = str(request.options.get("method", module.entry))
    if module.entry not in module.functions:
        names = name_some(list(module.functions))
        raise UsageError(f"The module has no function {module.entry!r}. It has {names}.")
    graph = convert(module)
    shapes = {value.shape for node in graph.walk() for value in node.outputs}
    if any(shape is None or None in shape for shape in shapes):
        _name_open_sizes(graph)
        infer_shapes(graph, TABLE, request)
    else:
        size_inputs(graph, request)
    return graph


def _name_open_sizes(graph: Graph) -> None:
    """Give the inputs the symbols of `jax.export`, which only its checks' messages still have."""
    messages = (str(node.attrs.get("error_message", "")) for node in graph.nodes)
    specifications = next(filter(None, map(_SPECIFICATION.findall, messages)), [])
    values = [node.outputs[0] for node in graph.inputs if None in (node.outputs[0].shape or ())]
    if len(values) != len(specifications):
        return
    for value, specification in zip(values, specifications, strict=True):
        names = [each.strip() for each in specification.split(",") if each.strip()]
        if value.shape and len(names) == len(value.shape):
            sizes = zip(value.shape, names, strict=True)
            value.shape = tuple(name if size is None else size for size, name in sizes)
