"""The ops that PyTorch has, with the names of their arguments, for files that give only values."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache
from importlib import resources
from typing import NamedTuple

LIST_FILE = "signatures.txt"
"""Written by `scripts/list_pytorch_ops.py`. A line is `add.Tensor(input:Tensor ...)Tensor`."""

_LINE = re.compile(r"^([\w:]+)\.?(\w*)(?:\((.*)\)(.*))?$", re.MULTILINE)


class Argument(NamedTuple):
    """One argument of an op."""

    name: str
    type: str
    """`Tensor`, `int`, `float`, `number`, `bool`, `str` or `any`. That of a list ends in `[]`."""
    has_default: bool


class Signature(NamedTuple):
    """One overload of an op. Those that write to an `out` argument are left out."""

    overload: str
    arguments: tuple[Argument, ...]
    results: tuple[str, ...]


@cache
def _lines() -> dict[str, list[re.Match[str]]]:
    lines = defaultdict(list)
    for line in _LINE.finditer(resources.files(__package__).joinpath(LIST_FILE).read_text()):
        lines[line[1]].append(line)
    return dict(lines)


def op_names() -> set[str]:
    """Return every function, method and operator, without underscores at either end."""
    return {name.strip("_") for name in _lines()}


def signatures_of(op: str) -> list[Signature]:
    """Return the overloads of an op, which is named as `op_type` does."""
    return [_signature(line) for line in _lines().get(op, ()) if line[3] is not None]


@cache
def _signature(line: re.Match[str]) -> Signature:
    pairs = (each.split(":") for each in line[3].split())
    arguments = tuple(
        Argument(name.lstrip("*"), kind.rstrip("="), kind.endswith("=")) for name, kind in pairs
    )
    return Signature(line[2], arguments, tuple(line[4].split()))
