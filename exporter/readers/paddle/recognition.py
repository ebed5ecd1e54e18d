"""Tells Paddle's files and objects from others, without importing it."""

from __future__ import annotations

import re

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.json_members import has_member
from exporter.readers.toolkit.objects import example_leaves, is_instance
from exporter.readers.toolkit.reader import Request

DESCRIPTION = "a PaddlePaddle program"

# A first block whose index is 0 and whose parent is -1.
_PROGRAM_DESC = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10\xff{9}\x01")

# Two versions and a count of levels, all zero, then the size and start of a tensor's description.
_SAVED_TENSORS = re.compile(rb"\0{16}[\x02-\xff]\0{3}\x08[\x00-\x26]")
_PICKLED_WEIGHTS = (".pdparams", ".pdopt", ".pdiparams.info")
_STATE_DICT_KEY = b"StructuredToParameterName@@"
_TAIL_BYTES = 1 << 18


def is_paddle_file(file: ModelFile) -> bool:
    """Say yes to weights too, so that the reader can say what they lack."""
    if file.is_dir:
        return bool(programs_in(file))
    return is_program_desc(file) or is_pir(file) or is_weights(file)


def is_program_desc(file: ModelFile) -> bool:
    """Recognise a legacy program."""
    return bool(_PROGRAM_DESC.match(file.data[:32]))


def is_pir(file: ModelFile) -> bool:
    """Recognise a PIR program."""
    return has_member(file, "magic", '"pir"')


def is_weights(file: ModelFile) -> bool:
    """Recognise saved tensors, or a pickled state dict."""
    if file.data[:1] == b"\x80":
        named = file.name.lower().endswith(_PICKLED_WEIGHTS)
        return named or _STATE_DICT_KEY in file.data[-_TAIL_BYTES:]
    return bool(_SAVED_TENSORS.match(file.data[:32]))


def programs_in(directory: ModelFile) -> list[ModelFile]:
    """Return the programs among a directory's own files."""
    return [
        child
        for name, child in directory.children().items()
        if name.lower().endswith((".pdmodel", ".json")) or name.lower() in ("__model__", "model")
        if is_program_desc(child) or is_pir(child)
    ]


def is_programs(model: object) -> bool:
    """Recognise a live program, or the pair of a startup and a main program."""
    parts = model if isinstance(model, tuple | list) and len(model) == 2 else [model]
    return all(is_instance(part, "paddle", "Program") for part in parts)


def is_dynamic(model: object, request: Request) -> bool:
    """Recognise a layer, or a function that is Paddle's or takes its tensors."""
    if is_instance(model, "paddle", "Layer", "StaticFunction"):
        return True
    return (
        callable(model)
        and not isinstance(model, type)
        and any(is_instance(x, "paddle", "Tensor", "InputSpec") for x in example_leaves(request))
    )
