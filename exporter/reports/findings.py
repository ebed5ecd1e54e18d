"""What a report has found, one sentence at a time, for whatever shows it beside the graph."""

from __future__ import annotations

from typing import NamedTuple


class Finding(NamedTuple):
    """One thing that is wrong or has changed."""

    path: str | None
    """That of its node in the result's `graph`, if it has one."""
    kind: str
    text: str
    """In the words of the printed report."""
