"""The `--dim` option of the commands that count costs."""

from __future__ import annotations

import re
from typing import Annotated

import typer

from exporter.errors import UsageError

_DIM = re.compile(r"(?P<name>.+)=(?P<size>[0-9]{1,18})")

Dims = Annotated[
    list[str] | None,
    typer.Option(
        "--dim",
        metavar="NAME=SIZE",
        help="The size of a symbolic dimension in the costs, such as batch=8. Repeat for each.",
    ),
]


def parse(texts: list[str] | None) -> dict[str, int]:
    """Return the size that each `--dim` gives its name."""
    return dict(map(_parse_dim, texts or ()))


def _parse_dim(text: str) -> tuple[str, int]:
    match = _DIM.fullmatch(text)
    if not match:
        raise UsageError(f"Cannot read --dim {text!r}. Write a name and a size, such as batch=8.")
    return match["name"], int(match["size"])
