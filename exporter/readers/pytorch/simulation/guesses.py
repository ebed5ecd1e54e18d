"""Answers for a model that asks for a value which only a real run would have.

Each place in its code gets one answer throughout a run. Other runs can then try other answers, to
learn whether the answer matters.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from types import CodeType, FrameType
from typing import Any, NamedTuple

from exporter.readers.pytorch.simulation.fake_tensors import NeedsValuesError
from exporter.readers.pytorch.tracing.scopes import is_our_file, is_users_file

_MOST_ANSWERS = 2000
"""More questions than this from one place are a loop that waits for a real value."""

_MORE_ANSWERS = 512
"""With another answer, a loop that goes on for so many more trips is taken never to end."""


class Question(Enum):
    """What is asked. The value holds the answers that we try, in order."""

    TEST = (False, True)
    CHOICE = ("as it comes", "the opposite")
    """A test of what we chose for an argmax or a top-k, such as for the end of a text."""
    SELECTION = ("all", "none")
    """Which elements a mask selects."""
    FLOAT = (1.0, -1.0, 1000.0, 0.001)
    INTEGER = (1, 0, 8)


class Site(NamedTuple):
    """A place in the code that asks."""

    question: Question
    code: CodeType
    instruction: int
    source: str
    """The user's line, as `file:line`."""


class Guesses:
    """The answers of one run."""

    def __init__(
        self,
        allowed: Collection[Question],
        answers: Mapping[Site, Any] | None = None,
        earlier: Guesses | None = None,
    ) -> None:
        self.allowed, self._answers = allowed, dict(answers or {})
        self._earlier = earlier.asked if earlier else Counter()
        self.asked: Counter[Site] = Counter()
        self.last: Site | None = None
        self.unanswered: Site | None = None
        """Where we had no answer to give, whatever the model then made of that."""

    def answer(self, question: Question) -> Any:
        """Return the answer for the place that is running, or raise if there is none."""
        site = self.last = _site(question, sys._getframe(1))
        is_other, count = site in self._answers, self.asked[site]
        most = self._earlier[site] + _MORE_ANSWERS if is_other and self._earlier else _MOST_ANSWERS
        if question not in self.allowed or (question is Question.TEST and count >= most):
            raise self.refusal(question)
        self.asked[site] += 1
        is_once = question is Question.CHOICE and count  # Or a loop would run until it is wrong.
        return self._answers[site] if is_other and not is_once else question.value[0]

    def refusal(self, question: Question = Question.SELECTION) -> NeedsValuesError:
        """Note that the place that is running gets no answer, and return the error to raise."""
        self.unanswered = _site(question, sys._getframe(1))
        return NeedsValuesError("the model reads the value of a tensor that has none")

    def others(self, site: Site) -> Iterator[Guesses]:
        """Yield guesses like these, but with each answer for a place that they have not tried."""
        answers = site.question.value
        for answer in answers[answers.index(self._answers.get(site, answers[0])) + 1 :]:
            yield Guesses(self.allowed, {**self._answers, site: answer}, self)

    def again(self, *more: Guesses) -> Guesses:
        """Return the same answers for another run, with those that some other runs chose."""
        answers = {site: x for each in (self, *more) for site, x in each._answers.items()}
        return Guesses(self.allowed, answers, self if more else None)


def _site(question: Question, frame: FrameType) -> Site:
    while frame.f_back and is_our_file(frame.f_code.co_filename):
        frame = frame.f_back
    user = frame
    while user.f_back and not is_users_file(user.f_code.co_filename):
        user = user.f_back
    return Site(question, frame.f_code, frame.f_lasti, f"{user.f_code.co_filename}:{user.f_lineno}")
