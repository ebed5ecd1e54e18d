"""Keeps a model's draws from showing in the global random generators.

Rewinding a generator is exact while the process has one thread. Beside another, such as a data
loader's, it would deal that thread the same numbers twice. There the model draws from copies of
Python's and NumPy's generators, and a framework's is rewound only if the model drew from it.
"""

from __future__ import annotations

import copy
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any, NamedTuple, cast

import numpy as np

from exporter.readers.toolkit.patching import intercept


class Generator(NamedTuple):
    """A global random generator."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


_PYTHON = Generator(random.getstate, random.setstate)
_NUMPY = Generator(np.random.get_state, np.random.set_state)


@contextmanager
def random_state_kept(*generators: Generator) -> Iterator[Draws]:
    """Undo this thread's draws from Python's and NumPy's generators, and from a framework's."""
    with ExitStack() as undo:
        yield Draws(generators, undo)


class Draws:
    """What one thread draws, until `undo` closes."""

    def __init__(self, generators: Sequence[Generator], undo: ExitStack) -> None:
        self._unsaved, self._undo = generators, undo
        self._while_alone = undo.enter_context(ExitStack())
        self._is_alone = len(sys._current_frames()) == 1
        if self._is_alone:
            _rewind_later((_PYTHON, _NUMPY, *generators), self._while_alone)
            self._while_alone.enter_context(intercept([(threading.Thread, "start")], self._start))
        else:
            self._draw_from_copies()

    def before_draw(self) -> None:
        """Hear that this thread is about to draw from the framework's generators."""
        if not self._is_alone:
            generators, self._unsaved = self._unsaved, ()
            _rewind_later(generators, self._undo)

    def _start(self, start: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._draw_from_copies()
        self._while_alone.close()
        self._is_alone = False
        return start(*args, **kwargs)

    def _draw_from_copies(self) -> None:
        python, numpy = (cast(MethodType, x.get_state).__self__ for x in (_PYTHON, _NUMPY))
        for module, shared in ((random, python), (np.random, numpy)):
            own = copy.deepcopy(shared)
            targets: list[tuple[Any, str]] = [
                (module, name) for name in module.__all__ if hasattr(type(shared), name)
            ]
            if shared is python:  # Its other methods go through these, however they were imported.
                targets += [(python, "random"), (python, "getrandbits")]
            for owner, name in targets:
                method = getattr(type(own), name).__get__(own)
                self._undo.enter_context(intercept([(owner, name)], _calling(method)))
                getattr(owner, name).autograph_info__ = None  # Or TensorFlow tries to convert it.


def _calling(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, args, kwargs: method(*args, **kwargs)


def _rewind_later(generators: Sequence[Generator], undo: ExitStack) -> None:
    for generator in generators:
        undo.callback(generator.set_state, generator.get_state())
