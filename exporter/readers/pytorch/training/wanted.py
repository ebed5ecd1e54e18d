"""What a listener wants to know of one call. This module needs no PyTorch."""

from __future__ import annotations

from enum import Enum, Flag, auto


class Wanted(Flag):
    """Without `GRAPH` the call runs unwatched, and is repeated only if its graph is asked for."""

    NOTHING = 0
    GRAPH = auto()
    VALUES = auto()
    GRADIENTS = auto()
    FIND_NAN = auto()
    HISTOGRAMS = auto()

    @property
    def needs_statistics(self) -> bool:
        """Tell whether tensors have to be measured."""
        return bool(self & (Wanted.VALUES | Wanted.FIND_NAN))


class Fault(Enum):
    """What was seen to be not finite."""

    RESULT = auto()
    LOSS = auto()
    """The gradient that the caller's own loss sent back."""
    BACKWARD = auto()
    """A weight's gradient."""
