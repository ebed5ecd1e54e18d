"""Short forms for the long names of dimensions, which would crowd every edge."""

from __future__ import annotations

import re
from collections.abc import Iterable

from exporter.ir import Shape
from exporter.ir.tensors import format_shape

_NAME = re.compile(r"\b[^\W\d]\w*\b(?!\()")
_LONGEST_KEPT = 6


def abbreviations(shapes: Iterable[Shape]) -> dict[str, str]:
    """Map long names to their initials, as `batch_size` to `B`, where those are free."""
    dims = dict.fromkeys(dim for shape in shapes for dim in shape or () if isinstance(dim, str))
    names = dict.fromkeys(name for dim in dims for name in _NAME.findall(dim))
    taken, short = set(names), {}
    for name in names:
        initials = "".join(word[:1] for word in name.split("_")).upper()
        free = next((each for each in (initials[:1], initials) if each not in taken), "")
        if len(name) > _LONGEST_KEPT and free.isalpha():
            taken.add(free)
            short[name] = free
    return short


def format_briefly(shape: Shape, short: dict[str, str]) -> str:
    """Spell a shape with these abbreviations."""
    return format_shape(
        shape
        and tuple(
            _NAME.sub(lambda name: short.get(name[0], name[0]), dim) if type(dim) is str else dim
            for dim in shape
        )
    )
