"""Reads a static program, saved or live, and the startup program that goes with it."""

from __future__ import annotations

import os
from typing import Any

from google.protobuf.message import DecodeError

from exporter.errors import DamagedModelError, MalformedError, UnsupportedModelError, UsageError
from exporter.ir import Graph
from exporter.ir.text import name_some
from exporter.readers.paddle import legacy, pir, pir_json, pir_live, recognition
from exporter.readers.paddle.scopes import arrange
from exporter.readers.paddle.startup import join_startup
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import Request


def read_program(model: Any, request: Request) -> Graph:
    """Read a file, a directory, a live program, or the pair `(startup, main)`."""
    startup = request.options.get("startup")
    if isinstance(model, tuple | list):
        if startup is not None:
            raise UsageError("The model already has a startup program. Leave out the option.")
        startup, model = model
    graph = _wired(model)
    arrange(graph)
    if isinstance(startup, str | os.PathLike):
        join_startup(graph, _startup_file(startup))
    elif is_instance(startup, "paddle", "Program"):
        join_startup(graph, _wired(startup))
    elif startup is not None:
        raise UsageError(
            f"The option startup must be a program or its path, not {repr(startup)[:40]}. "
            "On the command line, write --option startup=PATH."
        )
    return graph


def _wired(model: Any) -> Graph:
    if isinstance(model, ModelFile):
        return _from_file(_only_program(model) if model.is_dir else model)
    try:
        if hasattr(model, "desc"):
            return legacy.wire(model.desc.serialize_to_string())
        return pir.wire(pir_live.main_block(model))
    except MalformedError as error:
        raise DamagedModelError(f"The program is broken: {error}. Build it again.") from error


def _from_file(file: ModelFile) -> Graph:
    if recognition.is_weights(file):
        raise UnsupportedModelError(
            f"{file} holds PaddlePaddle weights but no graph. Pass the .json or .pdmodel file that "
            "paddle.jit.save wrote beside it, or the layer itself with an example input."
        )
    if file.head.lstrip().startswith("{") and not recognition.is_program_desc(file):
        return pir.wire(pir_json.main_block(file.text()))
    return legacy.wire(file.data)


def _startup_file(path: str | os.PathLike[str]) -> Graph:
    """Name this file if it is damaged: the registry would blame the main program's."""
    with ModelFile(path) as file:
        try:
            return _wired(file)
        except (DecodeError, MalformedError) as error:
            raise file.damaged(recognition.DESCRIPTION, error) from error


def _only_program(directory: ModelFile) -> ModelFile:
    """Of one model saved in both formats, take the PIR one, which records its layers."""
    programs = sorted(recognition.programs_in(directory), key=recognition.is_program_desc)
    if len({os.path.splitext(each.name)[0] for each in programs}) != 1:
        found = name_some([each.name for each in programs]) or "none"
        raise UsageError(
            f"{directory} must hold one PaddlePaddle program, but holds {found}. "
            "Pass the program's own file."
        )
    return programs[0]
