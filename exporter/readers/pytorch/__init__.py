"""PyTorch: live modules, methods and functions, exported programs, and TorchScript files."""

from __future__ import annotations

import functools
from typing import Any

from exporter.readers.pytorch import huggingface, torchscript
from exporter.readers.pytorch.exported import archive
from exporter.readers.toolkit.objects import example_leaves, is_instance
from exporter.readers.toolkit.reader import FileReader, ObjectReader, Request, lazy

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


_add_work = lazy(f"{__name__}.ops.table:add_work")

READERS = (
    ObjectReader(
        format="pytorch",
        add_work=_add_work,
        recognises=lambda model, _: is_instance(model, "torch", "ExportedProgram"),
        read=lazy("exporter.readers.pytorch.exported.live:read"),
    ),
    ObjectReader(
        format="pytorch",
        add_work=_add_work,
        recognises=_is_live_model,
        read=lazy("exporter.readers.pytorch.tracing.capture:read"),
        options=("profile", "partial", "find_nan", "gradients", "values"),
        measure_memory=lazy("exporter.readers.pytorch.memory.measuring:measure_memory"),
    ),
    FileReader(
        format="pt2",
        add_work=_add_work,
        recognises=archive.recognises,
        read=archive.read,
        extensions=(".pt2",),
    ),
    FileReader(
        format="torchscript",
        description="a TorchScript model",
        add_work=_add_work,
        recognises=torchscript.recognises,
        read=lazy("exporter.readers.pytorch.torchscript.reader:read"),
        takes_inputs=True,
        extensions=(".pt", ".ptl", ".pth", ".jit", ".torchscript"),
        options=("method",),
    ),
    FileReader(
        format="executorch",
        description="an ExecuTorch program",
        add_work=lazy(f"{__name__}.executorch.ops:add_work"),
        recognises=lambda file: file.data[4:8] == b"ET12",
        read=lazy(f"{__name__}.executorch.reader:read"),
        extensions=(".pte",),
        options=("method",),
    ),
    FileReader(
        format="huggingface",
        description="a Hugging Face config",
        add_work=_add_work,
        recognises=huggingface.recognises,
        read=lazy("exporter.readers.pytorch.huggingface.reader:read"),
        measure_memory=lazy("exporter.readers.pytorch.huggingface.memory:measure_memory"),
        options=("partial", "gradients"),
        takes_inputs=True,
        priority=-2,  # A config often lies beside a model of another format, or beside our logs.
    ),
)
