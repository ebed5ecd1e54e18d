"""The `overlay` argument: the user's own figures, by node or scope."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from exporter.analysis.overlays import Overlay
from exporter.errors import UsageError
from exporter.ir import Graph
from exporter.passes.inline import inline
from exporter.readers.toolkit.files import ModelFile

Figures: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | None

_FORM = 'An overlay maps names to numbers, or else to categories, as in {"layers/3/mlp": 0.7}.'


def checked_overlay(overlay: Any) -> dict[str, float | str]:
    """Return the figures of a mapping, or of a JSON file."""
    if isinstance(overlay, str | os.PathLike):
        with ModelFile(overlay) as file:
            try:
                overlay = json.loads(file.text())
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{file} is not JSON ({error}). {_FORM}") from error
    elif overlay is None:
        return {}
    if not isinstance(overlay, Mapping):
        raise UsageError(f"The overlay is a {type(overlay).__name__}. {_FORM}")
    figures = {str(name): _figure(name, value) for name, value in overlay.items()}
    if len({isinstance(each, str) for each in figures.values()}) > 1:
        raise UsageError(f"The overlay has both numbers and categories. {_FORM}")
    return figures


def _figure(name: Any, value: Any) -> float | str:
    if isinstance(value, str | bool):
        return str(value)
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"The overlay has no finite number for {repr(name)[:200]}. {_FORM}")
    return number


def with_overlay(graph: Graph, figures: dict[str, float | str]) -> Graph:
    """Return a graph with these figures. A name that it lacks is refused."""
    if figures:
        graph = replace(graph, overlay=figures)
        Overlay(inline(graph))
    return graph
