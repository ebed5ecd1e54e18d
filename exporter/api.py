"""What users call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from exporter.ir import Graph
from exporter.readers.registry import read_model
from exporter.readers.support.reader import Request
from exporter.reporting import Warn, reporting


def read(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Any,
) -> Graph:
    """Return a model's graph."""
    with reporting(strict) as warn:
        return _read(model, inputs, kwargs, format, options, warn)


def _read(
    model: Any,
    inputs: Any,
    kwargs: Mapping[str, Any] | None,
    format: str | None,
    options: Mapping[str, Any],
    warn: Warn,
) -> Graph:
    if isinstance(model, Graph):
        return model
    request = Request(warn=warn, inputs=inputs, kwargs=kwargs, options=options)
    return read_model(model, request, format)
