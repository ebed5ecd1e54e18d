"""The settings in which two ops differ, in one format or in two."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from exporter.analysis.diff.compared_fields import settings
from exporter.ir import Attr, Category, Node
from exporter.ir.attrs import format_attr

_SETTINGS = {
    "epsilon": ("eps", "epsilon"),
    "padding": ("padding", "pads"),
    "stride": ("stride", "strides", "window_strides"),
    "dilation": ("dilation", "dilations", "dilation_rate", "rhs_dilation"),
    "groups": ("groups", "group", "feature_group_count"),
    "kernel size": ("kernel_size", "kernel_shape", "pool_size"),
    "approximate": ("approximate",),
    "slope": ("negative_slope", "alpha"),
    "ceil mode": ("ceil_mode",),
    "count_include_pad": ("count_include_pad",),
    "training": ("training", "training_mode"),
}
"""Settings that mean the same in every framework, with their spellings."""

Difference = tuple[str, str | None, str | None]
"""A setting's name, and how each op spells it, if it has it."""


def differing_settings(a: Node, b: Node, native: bool = False) -> list[Difference]:
    """Compare all the settings of two ops of one format."""
    own, theirs = settings(a, native), settings(b, native)
    found = _spelled(own, theirs, sorted({*own, *theirs}))
    return [(name, first, second) for name, first, second in found if first != second]


def differing_shared_settings(a: Node, b: Node) -> list[Difference]:
    """Compare the settings that mean the same in every format."""
    own, theirs = _shared_settings(a), _shared_settings(b)
    names = [x for x in own if x in theirs and _differ(_plain(own[x]), _plain(theirs[x]))]
    if own.get("training") and not theirs.get("training"):
        names.append("training")
    return _spelled(own, theirs, dict.fromkeys(names))


def _spelled(a: dict[str, Attr], b: dict[str, Attr], names: Iterable[str]) -> list[Difference]:
    return [
        (x, format_attr(a[x]) if x in a else None, format_attr(b[x]) if x in b else None)
        for x in names
    ]


def _shared_settings(node: Node) -> dict[str, Attr]:
    found = {
        name: node.attrs[spelling]
        for name, spellings in _SETTINGS.items()
        for spelling in spellings
        if spelling in node.attrs
    }
    if node.category is not Category.ACTIVATION:  # A product's `alpha` is something else.
        found.pop("slope", None)
    return found


def _plain(attr: Any) -> Any:
    """Return one form for `1`, `(1, 1)` and `(1, 1, 1, 1)`, and for `"none"` and `False`."""
    if isinstance(attr, tuple):
        items = [x for each in attr for x in (each if isinstance(each, tuple) else (each,))]
        return items[0] if len(set(items)) == 1 else frozenset(items)
    words = {"none": False, "tanh": True, "valid": 0}
    return words.get(attr.lower(), attr.lower()) if isinstance(attr, str) else attr


def _differ(a: Any, b: Any) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return not math.isclose(a, b, rel_tol=1e-6)
    return isinstance(a, str) == isinstance(b, str) and bool(a != b)
