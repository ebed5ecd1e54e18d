"""From a symbol's JSON to records, with settings as numbers and lists in the place of text."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, TypeAlias

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir.attrs import Attr
from exporter.readers.toolkit import checked, member, members
from exporter.readers.toolkit.layers import number_or_text

Port: TypeAlias = tuple[int, int]
"""A node's index, and which of its outputs is meant."""

_WORDS: dict[str, Attr] = {"true": True, "false": False, "none": None}
_MOST_OUTPUTS = 1 << 16


@dataclass(frozen=True, slots=True)
class Record:
    """An op or, if `op` is `null`, a variable."""

    op: str
    name: str
    settings: dict[str, Attr]
    inputs: list[Port]
    subgraphs: list[Symbol]


@dataclass(frozen=True, slots=True)
class Symbol:
    """A graph. Each node comes after those that it reads."""

    nodes: list[Record]
    heads: list[Port]


def parse(text: str) -> Symbol:
    """Read a whole file."""
    try:
        document = json.loads(text)
    except ValueError as error:
        raise MalformedError(str(error)) from error
    return _symbol(checked(document, dict, "the file"))


def _symbol(document: dict[str, Any]) -> Symbol:
    nodes = members(document, "nodes", dict)
    limits.NODES.check(len(nodes))
    heads = _ports(document, "heads", len(nodes))
    if not heads:
        raise MalformedError("it has no 'heads'")
    return Symbol([_record(node, index) for index, node in enumerate(nodes)], heads)


def _record(node: dict[str, Any], index: int) -> Record:
    spelled = (member(node, key, dict, {}) for key in ("param", "attr", "attrs"))
    settings = {key: _setting(str(text)) for each in spelled for key, text in each.items()}
    op = member(node, "op", str) or "null"
    meant = ("axis",) if op in ("topk", "sort", "argsort") else ()  # Or None is the default.
    return Record(
        op=op,
        name=member(node, "name", str, ""),
        settings={
            key: value for key, value in settings.items() if value is not None or key in meant
        },
        inputs=_ports(node, "inputs", index),
        subgraphs=[_symbol(each) for each in members(node, "subgraphs", dict)],
    )


def _ports(record: dict[str, Any], key: str, count: int) -> list[Port]:
    ports = []
    for entry in members(record, key, list):
        match entry:
            case [int(node), int(port), *_] if 0 <= node < count and 0 <= port < _MOST_OUTPUTS:
                ports.append((node, port))
            case _:
                raise MalformedError(f"{entry} in {key!r} is not an output of an earlier node")
    return ports


def _setting(text: str) -> Attr:
    """Read `(3, 3)`, `[3L,3L]`, `True`, `None` or `1e-5`. Anything else stays text."""
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        parts = (each.strip().removesuffix("L") for each in text[1:-1].split(","))
        items = tuple(_scalar(each) for each in parts if each)
        return text if any(isinstance(each, str) for each in items) else items
    return _scalar(text)


def _scalar(text: str) -> Attr:
    return _WORDS.get(text.lower(), number_or_text(text))
