"""Lays out memory over a step, stacked by part, as shapes that any medium can draw."""

from __future__ import annotations

import math
from itertools import groupby, pairwise

from exporter.analysis.memory.fitting import Fit
from exporter.analysis.memory.usage import Usage
from exporter.ir.memory_timeline import Part
from exporter.reports.memory.canvas import Area, Canvas, Line, Point, Text
from exporter.reports.memory.report import PARTS, headline, phase_name, size

_WIDTH, _HEIGHT = 940, 420
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 680, 64, 376
_MOST_COLUMNS = 600
_INK, _FAINT, _GRID, _LIMIT = "#222222", "#666666", "#e2e2e2", "#c0182b"
_COLOURS = {
    Part.WEIGHTS: "#3f6fa8",
    Part.BUFFERS: "#9ec3e6",
    Part.WORKSPACE: "#c9c9c9",
    Part.OPTIMIZER: "#8d72b8",
    Part.INPUTS: "#8a8a8a",
    Part.GATHERED: "#a9805e",
    Part.GRADIENTS: "#4fa36b",
    Part.KV_CACHE: "#4bb5b0",
    Part.SAVED: "#f09a3e",
    Part.OUTPUTS: "#df7fa8",
    Part.TEMPORARIES: "#ecd05e",
}


def plot(usage: Usage, fit: Fit | None) -> Canvas:
    """Return the picture. A limit far above the peak is left out, as it would flatten the rest."""
    limit = fit.limit if fit and fit.limit <= 3 * usage.peak_bytes else None
    top = max(usage.peak_bytes, limit or 0, 1) * 1.08
    canvas = Canvas(_WIDTH, _HEIGHT, [Text((_LEFT, 26), headline(usage), _INK, size=15)])

    def x(index: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * index / len(usage.moments)

    def y(amount: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * amount / top

    for tick in _ticks(top):
        canvas.shapes.append(Line((_LEFT, y(tick)), (_RIGHT, y(tick)), _GRID))
        canvas.shapes.append(Text((_LEFT - 8, y(tick) + 4), size(tick), _FAINT, "end"))
    columns = _columns(usage)
    heights = [usage.totals[shown] for _, _, shown in columns]
    for part, series in reversed(usage.series.items()):  # Each covers the foot of the one before.
        outline: list[Point] = [(_LEFT, _BOTTOM)]
        for at, (start, end, shown) in enumerate(columns):
            level = round(y(heights[at]) * 2) / 2
            if at and level == outline[-1][1]:
                outline[-1] = (x(end), level)
            else:
                outline += [(x(start), level), (x(end), level)]
            heights[at] -= series[shown]
        canvas.shapes.append(Area([*outline, (_RIGHT, _BOTTOM)], _COLOURS[part]))
    start = 0
    for phase, moments in groupby(each.phase for each in usage.moments):
        end = start + len(list(moments))
        ends = (x(end), y(usage.totals[end - 1])), (x(end), _BOTTOM + 6)
        canvas.shapes.append(Line(*ends, _INK, is_dashed=True))
        canvas.shapes.append(
            Text((x((start + end) / 2), _BOTTOM + 18), phase_name(usage, phase), _INK, "middle")
        )
        start = end
    axis = "Ops that take memory, in the order in which they run"
    canvas.shapes.append(Text(((_LEFT + _RIGHT) / 2, _BOTTOM + 36), axis, _FAINT, "middle", 11))
    if limit is not None:
        canvas.shapes.append(Line((_LEFT, y(limit)), (_RIGHT, y(limit)), _LIMIT, is_dashed=True))
        canvas.shapes.append(Text((_LEFT + 4, y(limit) - 5), f"limit {size(limit)}", _LIMIT))
    _add_peak(canvas, (x(usage.peak_index + 0.5), y(usage.peak_bytes)), usage.peak_bytes)
    _add_legend(canvas, usage)
    return canvas


def _ticks(top: float) -> range:
    unit = 10 ** max(0, math.floor(math.log10(top / 6)))
    return range(0, math.ceil(top), next(unit * k for k in (1, 2, 5, 10) if top / (unit * k) <= 6))


def _columns(usage: Usage) -> list[tuple[int, int, int]]:
    """Return stretches of moments, each with its fullest, so that no spike is lost."""
    count = len(usage.moments)
    shown = min(count, _MOST_COLUMNS)
    bounds = pairwise(count * column // shown for column in range(shown + 1))
    return [(a, b, max(range(a, b), key=usage.totals.__getitem__)) for a, b in bounds]


def _add_peak(canvas: Canvas, peak: Point, amount: int) -> None:
    x, y = peak
    canvas.shapes.append(Area([(x, y), (x - 5, y - 9), (x + 5, y - 9)], _INK))
    middle = min(max(x, _LEFT + 130), _RIGHT - 30)
    canvas.shapes.append(Text((middle, y - 14), f"peak {size(amount)}", _INK, "middle"))


def _add_legend(canvas: Canvas, usage: Usage) -> None:
    left, right = _RIGHT + 24, _WIDTH - 14
    canvas.shapes.append(Text((right, _TOP + 4), "At the peak", _FAINT, "end", 11))
    for row, (part, series) in enumerate(reversed(usage.series.items())):
        y = _TOP + 28 + 22 * row
        corners = [(left, y - 10), (left + 12, y - 10), (left + 12, y + 2), (left, y + 2)]
        canvas.shapes.append(Area(corners, _COLOURS[part]))
        canvas.shapes.append(Text((left + 18, y), PARTS[part], _INK))
        canvas.shapes.append(Text((right, y), size(series[usage.peak_index]), _INK, "end"))
