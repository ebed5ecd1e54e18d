"""What `memory` returns."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from exporter.analysis.memory.fitting import Fit
from exporter.analysis.memory.largest_users import Alike, Holders
from exporter.analysis.memory.usage import Usage
from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.files import file_type, write_atomically
from exporter.ir.text import one_of
from exporter.reports.forms import Block, Report
from exporter.reports.memory.canvas import as_png, as_svg
from exporter.reports.memory.plot import plot
from exporter.reports.memory.report import MOST_TENSORS, make_blocks, notes

TYPES = ("svg", "png", "html")


class Memory(Report):
    """The peak memory of a step, and what fills it. It prints as a report."""

    def __init__(self, usage: Usage, fit: Fit | None, page: Callable[[], bytes]) -> None:
        self._usage, self._fit, self._page = usage, fit, page

    @property
    def peak_bytes(self) -> int:
        """Return the most that is held at once, without what the report leaves out."""
        return self._usage.peak_bytes

    @property
    def fits(self) -> bool | None:
        """Tell whether the peak is within `fits`. `None` if that was not given, or is unknown."""
        return self._fit.fits if self._fit else None

    @property
    def largest_batch(self) -> int | None:
        """Return the largest batch within `fits`: 0 if there is none, and `None` if unknown."""
        return self._fit.largest_batch if self._fit else None

    @property
    def longest_context(self) -> int | None:
        """With `generate`, return the most tokens within `fits`, prompt and new ones together."""
        return self._fit.longest_context if self._fit else None

    def __bool__(self) -> bool:
        """Tell whether the step fits. Where that is open, raise rather than say yes."""
        if self.fits is None:
            why = "what the report says is unknown" if self._fit else "fits=, or a GPU as device="
            raise UsageError(f"It is open whether the step fits. Give {why}.")
        return self.fits

    @guarded
    def render(self, type: str) -> bytes:
        """Return a file: a plot of the step as `svg` or `png`, or as `html` beside the graph."""
        if (type := one_of(TYPES, type, "The type of a plot")) == "html":
            return self._page()
        return (as_svg if type == "svg" else as_png)(plot(self._usage, self._fit))

    @guarded
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plot to a file or a URL, whose extension is one of those types."""
        content = self.render(file_type(path, TYPES))
        write_atomically(os.fsdecode(path), content)

    @guarded
    def to_dict(self) -> dict[str, Any]:
        """Return every figure as plain data. All sizes are in bytes."""
        usage, holders = self._usage, Holders(self._usage)
        phase, scope, op, source = usage.moments[usage.peak_index]
        return {
            "peak_bytes": usage.peak_bytes,
            "peak": {"phase": str(phase), "scope": "/".join(scope), "op": op, "source": source},
            "parts": {str(part): each[usage.peak_index] for part, each in usage.series.items()},
            "parts_at_most": {str(part): max(each) for part, each in usage.series.items()},
            "kv_cache": usage.cache and usage.cache.to_dict(),
            "scopes": [
                {
                    "name": "/".join(scope),
                    "bytes": parts.total(),
                    "parts": {str(part): amount for part, amount in parts.items()},
                }
                for scope, parts, _ in holders.scopes()
            ],
            "tensors": list(map(_tensor, holders.tensors(MOST_TENSORS))),
            "limit_bytes": self._fit and self._fit.limit,
            "fits": self.fits,
            "largest_batch": self.largest_batch,
            "longest_context": self.longest_context,
            "is_close": bool(self._fit and self._fit.is_close),
            "gpu": usage.timeline.gpu and usage.timeline.gpu.title,
            "batch": usage.timeline.batch,
            "dims": dict(usage.timeline.dims),
            "device": usage.timeline.device,
            "sharding": usage.sharding and usage.sharding._asdict(),
            "is_estimate": bool(usage.sharding),
            "left_out": list(usage.timeline.left_out),
            "notes": notes(usage),
        }

    def _blocks(self) -> list[Block]:
        return make_blocks(self._usage, self._fit)

    @guarded
    def _repr_html_(self) -> str:
        return f"<div>{self.render('svg').decode()}{super()._repr_html_()}</div>"


def _tensor(alike: Alike) -> dict[str, Any]:
    tensor = alike.example
    return {
        "scope": "/".join(alike.scope),
        "op": tensor.origin.op or None,
        "name": tensor.name or None,
        "source": tensor.origin.source,
        "part": str(tensor.part),
        "dtype": tensor.dtype,
        "shape": None if tensor.shape is None else list(tensor.shape),
        "bytes": tensor.bytes,
        "count": alike.number,
    }
