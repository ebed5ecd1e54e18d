"""From a `.cfg` to its sections. `configparser` cannot do it: their names repeat."""

from __future__ import annotations

import re
from typing import NamedTuple

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir.attrs import Attr
from exporter.readers.toolkit.layers import number_or_text


class Section(NamedTuple):
    """One layer or, if it is the first, the settings of the network."""

    type: str
    settings: dict[str, Attr]


def parse(text: str) -> list[Section]:
    """Read as Darknet does: spaces never count, and the first of two equal keys wins."""
    sections: list[Section] = []
    for number, spelled in enumerate(text.splitlines(), 1):
        line = "".join(re.split("[#;]", spelled, maxsplit=1)[0].split())
        key, equals, value = line.partition("=")
        if header := re.fullmatch(r"\[([^][]+)\]", line):
            sections.append(Section(header[1], {}))
            limits.NODES.check(len(sections))
        elif equals and sections:
            items = tuple(number_or_text(each) for each in value.strip("\"'").split(",") if each)
            sections[-1].settings.setdefault(key.lower(), items[0] if len(items) == 1 else items)
        elif line:
            raise MalformedError(f"line {number} is neither a [section] nor key=value in one")
    if len(sections) < 2:
        raise MalformedError("it has no layers")
    return sections
