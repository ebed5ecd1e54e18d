"""The `--dim` option."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import click

from exporter.errors import UsageError
from exporter.ir import Graph

_DIM = re.compile(r"(?P<name>.+)=(?P<size>[0-9]{1,18})")

dim_flag = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=SIZE",
    help="A size, such as batch=8, for costs or a Hugging Face model. Repeat for each.",
)


def parse(texts: Sequence[str]) -> dict[str, int]:
    """Return the size that each `--dim` gives its name."""
    return dict(map(_parse_dim, texts))


def check_used(sizes: Mapping[str, int], graph: Graph) -> None:
    """Refuse sizes that a graph was not read with, where no cost will use them."""
    for name, size in sizes.items():
        if graph.dims.get(name) != size:
            known = ", ".join(f"{each}={n}" for each, n in graph.dims.items())
            raise UsageError(
                f"--dim {name}={size} does not apply to this model. "
                + (f"It was read with {known}." if known else "Give its sizes with --input.")
            )


def _parse_dim(text: str) -> tuple[str, int]:
    match = _DIM.fullmatch(text)
    if not match:
        raise UsageError(f"Cannot read --dim {text!r}. Write a name and a size, such as batch=8.")
    return match["name"], int(match["size"])
