"""PyTorch: live modules, methods and functions, and the programs that `torch.export` makes."""

from __future__ import annotations

import functools
from typing import Any

from exporter.readers.support.objects import example_leaves, is_instance
from exporter.readers.support.reader import ObjectReader, Request, lazy

_MODELS = ("Module", "ExportedProgram", "ScriptFunction", "ScriptMethod")


def _is_live_model(model: Any, request: Request) -> bool:
    while isinstance(model, functools.partial):
        model = model.func
    if is_instance(model, "torch", *_MODELS):
        return True
    if not callable(model) or isinstance(model, type):
        return False
    return is_instance(getattr(model, "__self__", None), "torch", "Module") or any(
        is_instance(leaf, "torch", "Tensor") for leaf in example_leaves(request)
    )


READERS = (
    ObjectReader(
        format="pytorch",
        recognises=_is_live_model,
        read=lazy("exporter.readers.pytorch.live:read"),
    ),
)
