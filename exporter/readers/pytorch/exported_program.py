"""An `ExportedProgram` in memory. It is read as its file would be, so the two always agree."""

from __future__ import annotations

import json
import re

import torch

from exporter.errors import UnsupportedModelError
from exporter.ir import Graph
from exporter.readers.pt2.program import convert
from exporter.readers.pt2.schema import Json
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tensors import literal
from exporter.readers.toolkit.reader import Request


def read(program: torch.export.ExportedProgram, request: Request) -> Graph:
    """Return the program's graph, with the shapes that it was exported for."""
    try:
        text = compat.serialized_module(program)
    except ValueError as error:
        raise UnsupportedModelError(
            f"PyTorch cannot describe this ExportedProgram ({str(error)[:300]}). "
            "Pass program.module() with example inputs instead."
        ) from error
    names = compat.dim_names(program)

    def with_users_names(entry: Json) -> Json:
        if isinstance(expression := entry.get("expr_str"), str):
            entry["expr_str"] = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), expression)
        return entry

    module = json.loads(text, object_hook=with_users_names)
    places = {name: id(tensor) for name, tensor in program.state_dict.items()}
    constants = {
        name: literal(each)
        for name, each in program.constants.items()
        if isinstance(each, torch.Tensor)
    }
    return convert(module, places, constants)
