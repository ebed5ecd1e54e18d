"""The part of a summary that says where the time goes, and what would gain the most."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.roofline import bounds_on, bytes_per_token
from exporter.analysis.costs.tree import Row
from exporter.analysis.metrics import MIN_TIME, OVERLAY, TIME, Metric, metrics_of
from exporter.analysis.timing import Timing, alike_ops, profile_of, timing_of
from exporter.ir import Node
from exporter.ir.gpus import Gpu
from exporter.reports.forms import Block, Table
from exporter.reports.wording import brief, cell, counted, duration, percent, rounded
from exporter.sources import shareable_source

_LISTED, _GAINS, _LARGE = 8, 3, 0.3
_MUCH = 1.25
"""From this ratio, two times differ by more than a machine's noise."""
_HEADER = ("Time", "%", "Backward", "MACs/s", "Bytes/s", "At least", "Bound by")


class _Line(NamedTuple):
    name: str
    repeats: int
    nodes: list[Node]
    timing: Timing

    @property
    def title(self) -> str:
        times = f" \N{MULTIPLICATION SIGN}{self.repeats:,}" if self.repeats > 1 else ""
        return cell(self.name) + times

    @property
    def source(self) -> str:
        """Return the line of the op that takes longest."""
        slowest = max(self.nodes, key=lambda x: x.measurement.microseconds if x.measurement else -1)
        source = slowest.source or next((x.source for x in self.nodes if x.source), None)
        return shareable_source(source) if source else ""


class Times:
    """A graph's figures, with the times among them."""

    def __init__(self, costs: Costs, gpu: Gpu | None = None) -> None:
        self.costs, self._gpu, self._profile = costs, gpu, profile_of(costs)
        self._bounds = gpu and bounds_on(gpu, costs)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Return each figure by name."""
        return metrics_of(self.costs, self._bounds)

    @property
    def _time(self) -> Metric | None:
        return self.metrics.get(TIME) or self.metrics.get(MIN_TIME)

    def data_of(self, nodes: Collection[Node]) -> dict[str, Any]:
        """Return the times and the overlay of some nodes, as plain data."""
        data: dict[str, Any] = {"seconds": 0.0} if TIME in self.metrics else {}
        if self._time:
            data |= {k: x for k, x in self._timing(nodes)._asdict().items() if x is not None}
        if OVERLAY in self.metrics and (own := self.metrics[OVERLAY].overlay):
            number = own.among(nodes) if own.inside(nodes) else None
            data["overlay"] = own.label(nodes) if own.is_categorical else number
        return data

    def data(self) -> dict[str, Any]:
        """Return the same for the whole model, with what is known of it alone."""
        data, profile = self.data_of(self.costs.flat.nodes), self._profile
        if measured := self.metrics.get(TIME):
            data |= {
                "seconds": measured.total,
                "plain_seconds": profile.plain_microseconds and profile.plain_microseconds / 1e6,
                "seconds_elsewhere": dict(measured.elsewhere),
                "seconds_not_counted": {name: time / 1e6 for name, time in profile.uncounted},
                "steps": profile.steps,
                "measured_on": profile.device,
            }
        if self._gpu:
            data |= {"device": self._gpu.title, "max_tokens_per_second": self._tokens_per_second}
        if self._time:
            data["slowest_ops"] = [
                {"name": x.name, "count": x.repeats, "source": x.source or None}
                | self.data_of(x.nodes)
                for x in self._ops
            ]
        return data

    def blocks(self, rows: list[Row]) -> list[Block]:
        """Return the slowest of these rows and of the ops, and what to make of them."""
        if not self._time:
            return []
        scopes = self._slowest([self._line(*each) for each in self._pieces(rows)])
        return [
            self._table("Slowest scopes", scopes),
            self._table("Slowest ops", self._ops),
            self.measured(),
            list(self._bounded(self._gpu)) if self._gpu else [],
        ]

    def measured(self) -> list[str]:
        """Say what the measured times, if there are any, come to and what they rest on."""
        return list(self._measured()) if TIME in self.metrics else []

    def _timing(self, nodes: Collection[Node]) -> Timing:
        return timing_of(nodes, self.costs, self._bounds, self._profile)

    def _line(self, name: str, repeats: int, nodes: list[Node]) -> _Line:
        return _Line(name, repeats, nodes, self._timing(nodes))

    def _slowest(self, lines: list[_Line]) -> list[_Line]:
        assert self._time
        among = self._time.among
        return sorted((x for x in lines if among(x.nodes)), key=lambda x: -among(x.nodes))

    @cached_property
    def _ops(self) -> list[_Line]:
        return self._slowest([self._line(x[0].path, len(x), x) for x in alike_ops(self.costs)])

    def _table(self, title: str, lines: list[_Line]) -> Table:
        assert self._time
        header, rows = [title, "Source", "Runs as", *_HEADER], []
        for line in lines[:_LISTED]:
            timing = line.timing
            kernels = {x.measurement.kernel for x in line.nodes if x.measurement} - {None}
            rows.append(
                [
                    line.title,
                    cell(line.source.rpartition("/")[2]),
                    cell(str(kernels.pop())) if len(kernels) == 1 else "",
                    brief(TIME, timing.seconds or 0),
                    percent(self._time.among(line.nodes) / self._time.total),
                    brief(TIME, timing.backward_seconds or 0),
                    brief("macs", timing.macs_per_second or 0),
                    brief("weight_bytes", timing.bytes_per_second or 0),
                    brief(TIME, timing.min_seconds or 0),
                    timing.bound_by or "",
                ]
            )
        used = [at for at in range(len(header)) if any(row[at] for row in rows)]
        kept = [(0, [row[at] for at in used]) for row in rows]
        return Table([header[at] for at in used], sum(at < 3 for at in used), kept)

    def _measured(self) -> Iterator[str]:
        profile, seconds = self._profile, self.metrics[TIME].total
        plain, device = (profile.plain_microseconds or 0) / 1e6, cell(profile.device)
        if profile.method == "trace":
            what = "ops" if device.startswith("CPU") else "kernels"
            steps = counted(profile.steps, "step")
            yield f"Time: {duration(seconds)} of {what} on {device} in a step, the mean of {steps}."
            if plain:
                yield f"By the clock, a step took {duration(plain)} under the profiler."
            if what == "kernels" and plain > seconds * _MUCH:
                yield (
                    f"The GPU runs no kernel for at least {percent(1 - seconds / plain)} of that. "
                    "Look at loading data, and try a larger batch, torch.compile or CUDA graphs."
                )
            elif 0 < plain < seconds:
                yield "That is less than the sum, so some of the work overlaps."
        else:
            how = "" if profile.method in ("", "ops") else f" of {cell(profile.method)}'s kernels"
            yield f"Time: {duration(seconds)} on {device}, the sum{how or ' over ops'}." + (
                f" A plain call takes {duration(plain)}." if plain else ""
            )
            if plain > seconds * _MUCH:
                yield "These differ much: the rest goes between the ops, to Python or to waiting."
            elif plain and seconds > plain * _MUCH:
                yield (
                    "These differ much: a plain call fuses or overlaps what was timed one by one, "
                    "so take the shares as rough."
                )
        for name, time in profile.uncounted:
            yield f"Not counted: {duration(time / 1e6)} of {cell(name)}."
        if profile.mismatch:
            yield f"No rates are given for this run, since {cell(profile.mismatch, 200)}."

    @property
    def _tokens_per_second(self) -> float | None:
        size = bytes_per_token(self.costs)
        return self._gpu.gigabytes_per_second * 1e9 / size if self._gpu and size else None

    def _bounded(self, gpu: Gpu) -> Iterator[str]:
        whole = self._timing(self.costs.flat.nodes)
        yield (
            f"Lower bound on the {gpu.title}: {duration(whole.min_seconds or 0)} for one call, "
            f"most of it set by {whole.bound_by or 'bandwidth'}. Real runs take longer."
        )
        yield "It takes each op for one kernel. Fusing ops saves the bytes between them."
        if tokens := self._tokens_per_second:
            yield (
                f"Generating: at most {tokens:,.0f} tokens a second for one sequence, since each "
                f"token reads {rounded(bytes_per_token(self.costs) or 0, 'bytes')} of weights."
            )
        gains = sorted(self._ops, key=lambda line: -(line.timing.seconds_to_gain or 0))
        if (whole.seconds_to_gain or 0) < 0:
            yield "The run was faster than that, so its device, sizes or dtypes were others."
        elif gains := [x for x in gains[:_GAINS] if (x.timing.seconds_to_gain or 0) > 0]:
            moved = " by moving to it" if self._profile.device.startswith("CPU") else ""
            yield f"The most to gain{moved}, in the forward pass:"
            for line in gains:
                gain = line.timing.seconds_to_gain or 0
                yield f"  up to {duration(gain)} in {line.title}"

    def _pieces(
        self, rows: list[Row], path: str = "", repeats: int = 1
    ) -> Iterator[tuple[str, int, list[Node]]]:
        """Yield scopes that do not overlap. One that takes much of the time is opened."""
        assert self._time
        for row in rows:
            name, count = f"{path}{row.name}", repeats * row.repeats
            is_large = self._time.among(row.nodes) > self._time.total * _LARGE
            if is_large and any(child.is_scope for child in row.children):
                yield from self._pieces(row.children, f"{name}/", count)
            elif row.is_scope:
                yield name, count, row.nodes
