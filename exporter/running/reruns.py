"""Runs a model again by reading it again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from exporter.ir import Value
from exporter.readers.toolkit.reader import Request
from exporter.running.runs import Change, Site, Sites


def observed_again(
    read: Callable[[Request], object],
    request: Request,
    changes: Mapping[Site, Change],
    wanted: Collection[Site],
) -> dict[Site, Any]:
    """Be a `Rerun` by reading a model again. For changes, its reader must heed its observer."""
    sites, found = Sites(), {}

    def observe(value: Value, array: Any) -> Any:
        site = sites.of(value)
        if site in wanted:
            found[site] = np.array(array)
        change = changes.get(site)
        if change is None or change.array.shape != array.shape:  # A change can alter a routing.
            return None
        return change.array if change.replaces else array + change.array

    read(replace(request, observe=observe))
    return found
