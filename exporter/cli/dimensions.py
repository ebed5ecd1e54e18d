"""The `--dim` option of the commands that count costs."""

from __future__ import annotations

import re
from collections.abc import Sequence

import click

from exporter.errors import UsageError

_DIM = re.compile(r"(?P<name>.+)=(?P<size>[0-9]{1,18})")

dim_flag = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=SIZE",
    help="The size of a symbolic dimension in the costs, such as batch=8. Repeat for each.",
)


def parse(texts: Sequence[str]) -> dict[str, int]:
    """Return the size that each `--dim` gives its name."""
    return dict(map(_parse_dim, texts))


def _parse_dim(text: str) -> tuple[str, int]:
    match = _DIM.fullmatch(text)
    if not match:
        raise UsageError(f"Cannot read --dim {text!r}. Write a name and a size, such as batch=8.")
    return match["name"], int(match["size"])
