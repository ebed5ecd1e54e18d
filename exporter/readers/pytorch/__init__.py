"""PyTorch: live modules, methods and functions, and exported programs."""

from __future__ import annotations

import functools
from typing import Any

from exporter.readers.aten import add_work
from exporter.readers.toolkit.objects import example_leaves, is_instance
from exporter.readers.toolkit.reader import ObjectReader, Request, lazy

_MODELS = ("Module", "ScriptFunction", "ScriptMethod")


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
        add_work=add_work,
        recognises=lambda model, _: is_instance(model, "torch", "ExportedProgram"),
        read=lazy("exporter.readers.pytorch.exported_program:read"),
    ),
    ObjectReader(
        format="pytorch",
        add_work=add_work,
        recognises=_is_live_model,
        read=lazy("exporter.readers.pytorch.tracing.capture:read"),
        rerunning=lazy("exporter.readers.pytorch.tracing.capture:rerunning"),
        as_input=lazy("exporter.readers.pytorch.foreign_arrays:as_input"),
        options=("profile", "partial", "find_nan", "gradients", "values"),
        measure_memory=lazy("exporter.readers.pytorch.memory.measure:measure_memory"),
    ),
)
