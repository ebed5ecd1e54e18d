"""The ways through a model's code that are open when its values are unknown."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from exporter.errors import ModelRunError
from exporter.readers.pytorch.simulation.escapes import settle
from exporter.readers.pytorch.simulation.guesses import Guesses, Question, Site
from exporter.readers.pytorch.simulation.simulator import Simulator

T = TypeVar("T")

_MOST_CHECKS = 32
"""How many of a model's checks we pass by trying again."""


class Path(NamedTuple, Generic[T]):
    """One run that came to its end."""

    result: T
    simulator: Simulator


def follow(run: Callable[[Simulator], T], guesses: Guesses) -> Path[T]:
    """Run a model. Where an answer fails one of its checks, such as an `assert`, give another."""
    first = None
    for _ in range(_MOST_CHECKS):
        try:
            return _attempt(run, simulator := Simulator(guesses))
        except ModelRunError as error:
            if not ((site := guesses.last) and simulator.has_just_guessed):
                raise
            first = first or error
            # A check's message may have asked for more values since its test.
            tests = [each for each in guesses.asked if each.question is Question.TEST]
            untried = (x for each in (site, *tests[-1:]) for x in guesses.others(each))
            if (other := next(untried, None)) is None:
                break
            guesses = other
    assert first is not None
    raise first


def others(run: Callable[[Simulator], T], path: Path[T], site: Site) -> Iterator[Path[T] | None]:
    """Yield the runs with other answers for one place, and `None` for one that we cannot follow.

    An answer that fails a check is left out, since a real run that ends did not have it.
    """
    for guesses in path.simulator.guesses.others(site):
        simulator = Simulator(guesses)
        try:
            yield _attempt(run, simulator)
        except ModelRunError:
            is_heaviest_known = site.question in (Question.CHOICE, Question.SELECTION)
            if guesses.unanswered or not (simulator.has_just_guessed or is_heaviest_known):
                yield None


def _attempt(run: Callable[[Simulator], T], simulator: Simulator) -> Path[T]:
    try:
        return Path(run(simulator), simulator)
    finally:
        settle(simulator)
