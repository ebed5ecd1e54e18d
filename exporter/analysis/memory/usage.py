"""How much of a timeline's memory is in use at each moment, and at the peak."""

from __future__ import annotations

from itertools import accumulate

from exporter.analysis.memory.caches import mark_cache
from exporter.analysis.memory.sharding import Sharding, shard
from exporter.ir.memory_timeline import Moment, Part, Timeline


class Usage:
    """A timeline, added up. It changes the timeline that it is given."""

    def __init__(self, timeline: Timeline, sharding: Sharding | None = None) -> None:
        self.timeline, self.sharding = timeline, sharding
        self.moments = timeline.moments or [Moment()]
        self.cache = mark_cache(timeline)
        if sharding:
            shard(timeline, sharding)
        count = len(self.moments)
        changes: dict[Part, list[int]] = {}
        for each in timeline.allocations:
            if each.part not in changes:
                changes[each.part] = [0] * (count + 1)
            changes[each.part][min(each.start, count)] += each.bytes
            changes[each.part][min(max(each.end, not timeline.moments), count)] -= each.bytes
        self.series = {
            part: list(accumulate(changes[part][:count])) for part in Part if part in changes
        }
        """For each part that there is, its bytes at each moment."""
        self.totals = list(map(sum, zip(*self.series.values(), strict=True))) or [0] * count
        self.peak_bytes = max(self.totals)
        self.peak_index = self.totals.index(self.peak_bytes)
        self.at_peak = [x for x in timeline.allocations if x.start <= self.peak_index < x.end]
