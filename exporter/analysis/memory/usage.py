"""How much of a timeline's memory is in use at each moment, and at the peak."""

from __future__ import annotations

from collections import defaultdict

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
        by_part = defaultdict(list)
        for each in timeline.allocations:
            each.bytes += -each.bytes % timeline.alignment
            by_part[each.part].append(each)
        self.series = {part: timeline.totals(by_part[part]) for part in Part if part in by_part}
        """For each part that there is, its bytes at each moment."""
        self.totals = timeline.totals(timeline.allocations)
        self.peak_bytes = max(self.totals)
        self.peak_index = self.totals.index(self.peak_bytes)
        self.at_peak = [x for x in timeline.allocations if x.start <= self.peak_index < x.end]
        self.lightest = timeline.lightest and Usage(timeline.lightest, sharding)
