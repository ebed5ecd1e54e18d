"""The heaviest and the lightest step of a model whose path depends on values that we lack."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from exporter.errors import ModelRunError
from exporter.ir.memory_timeline import Timeline
from exporter.readers.pytorch.simulation.guesses import Guesses, Question, Site
from exporter.readers.pytorch.simulation.paths import Path, follow, others
from exporter.readers.pytorch.simulation.simulator import Simulator

_MOST_SITES = 12
"""For so many places in the code, we run the step again with the other answers."""

_SAME_PEAK = 1.01


class WorstCase(NamedTuple):
    """The runs that bound a step. The lists hold lines of the user's code."""

    heaviest: Path[Timeline]
    lightest: Path[Timeline]
    forks_at: list[str]
    """Where the answer changes the peak."""
    open_at: list[str]
    """Where no answer of ours is known to give the highest peak."""

    @property
    def is_certain(self) -> bool:
        """Tell whether the peak is the same whatever the values."""
        return not (self.forks_at or self.open_at)


def worst_case(run: Callable[[Simulator], Timeline], guesses: Guesses) -> WorstCase:
    """Change one answer at a time, and keep each change that makes the step heavier."""
    heaviest = lightest = follow(run, guesses)
    forks_at: dict[str, None] = {}
    open_at: dict[str, None] = {}
    tried: set[Site] = set()
    if swallowed := heaviest.simulator.guesses.unanswered:
        open_at[swallowed.source] = None
    paths: list[Path[Timeline]] = []  # A light one may ask what leads to a heavy one.
    tests: dict[Site, Guesses] = {}
    while untried := [
        (path, x)
        for path in (heaviest, *paths)
        for x in path.simulator.guesses.asked
        if x not in tried
    ]:
        base, site = untried[0]
        tried.add(site)
        if len(tried) > _MOST_SITES:
            open_at[site.source] = None
            break
        for other in others(run, base, site):
            is_size = site.question in (Question.FLOAT, Question.INTEGER)
            if other is None or (
                is_size and other.simulator.fingerprint != base.simulator.fingerprint
            ):
                open_at[site.source] = None
            if other is None:
                continue
            if site.question is Question.TEST:
                tests[site] = other.simulator.guesses
            low, high = sorted((base.result.peak_bytes(), other.result.peak_bytes()))
            if high > low * _SAME_PEAK:
                forks_at[site.source] = None
            if other.simulator.guesses.asked.keys() - base.simulator.guesses.asked.keys():
                paths.append(other)
            heaviest = max(heaviest, other, key=_peak)
            lightest = min(lightest, other, key=_peak)
    if both := _together(run, heaviest, tests):
        heaviest, forks_at = both, forks_at | {site.source: None for site in tests}
    return WorstCase(heaviest, lightest, list(forks_at), list(open_at))


def _together(
    run: Callable[[Simulator], Timeline], heaviest: Path[Timeline], tests: dict[Site, Guesses]
) -> Path[Timeline] | None:
    """Return the run with the other answer to every test at once, if that is heavier still."""
    if len(tests) > 1:
        with suppress(ModelRunError):
            path = follow(run, heaviest.simulator.guesses.again(*tests.values()))
            return path if _peak(path) > _peak(heaviest) * _SAME_PEAK else None
    return None


def _peak(path: Path[Timeline]) -> int:
    return path.result.peak_bytes()
