"""PaddlePaddle: saved and live programs, legacy and PIR, and dynamic layers."""

from __future__ import annotations

from exporter.readers.paddle.recognition import DESCRIPTION, is_dynamic, is_paddle_file, is_programs
from exporter.readers.toolkit.reader import FileReader, ObjectReader, lazy

_add_work = lazy(f"{__name__}.ops:add_work")

READERS = (
    FileReader(
        format="paddle",
        description=DESCRIPTION,
        add_work=_add_work,
        recognises=is_paddle_file,
        read=lazy(f"{__name__}.programs:read_program"),
        extensions=(".pdmodel", "__model__", ".json"),
        options=("startup",),
    ),
    ObjectReader(
        format="paddle",
        add_work=_add_work,
        recognises=lambda model, _: is_programs(model),
        read=lazy(f"{__name__}.programs:read_program"),
        options=("startup",),
    ),
    ObjectReader(
        format="paddle",
        add_work=_add_work,
        recognises=is_dynamic,
        read=lazy(f"{__name__}.dynamic:read_dynamic"),
    ),
)
