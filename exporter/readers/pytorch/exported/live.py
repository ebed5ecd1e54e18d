"""An `ExportedProgram` in memory. It is read as its file would be, so the two always agree."""

from __future__ import annotations

import json

import torch
from torch._export.serde import serialize

from exporter.errors import UnsupportedModelError
from exporter.ir import Graph
from exporter.readers.pytorch.exported.program import convert
from exporter.readers.pytorch.tensors import literal
from exporter.readers.toolkit.reader import Request


def read(program: torch.export.ExportedProgram, request: Request) -> Graph:
    """Return the program's graph, with the shapes that it was exported for."""
    serializer = serialize.GraphModuleSerializer(program.graph_signature, program.module_call_graph)
    try:
        module = json.loads(serialize._to_json_bytes(serializer.serialize(program.graph_module)))
    except (serialize.SerializeError, NotImplementedError) as error:
        raise UnsupportedModelError(
            f"PyTorch cannot describe this ExportedProgram ({str(error)[:300]}). "
            "Pass program.module() with example inputs instead."
        ) from error
    places = {name: id(tensor) for name, tensor in program.state_dict.items()}
    constants = {
        name: literal(each)
        for name, each in program.constants.items()
        if isinstance(each, torch.Tensor)
    }
    return convert(module, places, constants)
