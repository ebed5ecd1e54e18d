"""When each block of memory is taken and given back, during one run or one training step."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from exporter.ir.gpus import Gpu
from exporter.ir.graph import Scope
from exporter.ir.tensors import Shape

FOREVER = 1 << 62
"""The end of an allocation that outlives the step."""

_CACHE = re.compile(
    r"past_key_values?|^cache(_params)?/.*(keys|values|_states)(/\d+)?$|(^|[/.])(present|past)[._]\d|present_(key|value)"
    r"|(^|[/._])((kv|k|v|keys?|values?)_?cache|cached?_(kv|k|v|keys?|values?))s?($|[/._\d])",
    re.IGNORECASE,
)


def is_cache(name: str) -> bool:
    """Tell whether an input, output or buffer is named like a decoder's key-value cache."""
    return bool(_CACHE.search(name))


class Part(StrEnum):
    """What a block of memory is for. A plot stacks them in this order."""

    WEIGHTS = "weights"
    BUFFERS = "buffers"
    WORKSPACE = "workspace"
    """What cuBLAS takes from PyTorch's allocator, and never gives back."""
    OPTIMIZER = "optimizer"
    INPUTS = "inputs"
    GATHERED = "gathered"
    """Whole weights and gradients that a rank holds for a while, beside its shards."""
    GRADIENTS = "gradients"
    KV_CACHE = "kv_cache"
    SAVED = "saved"
    OUTPUTS = "outputs"
    TEMPORARIES = "temporaries"


class Phase(StrEnum):
    """A stretch of a step."""

    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"
    DECODING = "decoding"


class Moment(NamedTuple):
    """One op that takes memory."""

    phase: Phase = Phase.FORWARD
    scope: Scope = ()
    op: str = ""
    source: str | None = None


@dataclass(slots=True, eq=False)
class Allocation:
    """The storage of one tensor, which its views share."""

    bytes: int
    part: Part
    origin: Moment
    """The op that made it, or just the scope that it belongs to."""
    dtype: str | None = None
    shape: Shape = None
    name: str = ""
    """The path of a weight, input or output."""
    start: int = 0
    end: int = FOREVER
    """It is held during `moments[start:end]`."""
    window: int | None = None
    """For a layer of a cache that drops old tokens, how many it attends to."""


@dataclass(slots=True, eq=False)
class Timeline:
    """All the allocations of one step."""

    moments: list[Moment] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    device: str | None = None
    """The type of device whose kernels were followed. A graph's own order has none."""
    gpu: Gpu | None = None
    alignment: int = 1
    """The device's allocator rounds each block up to a multiple of so many bytes."""
    context: int | None = None
    """When generating, the tokens of one sequence at the end."""
    shortest_context: int = 0
    longest_context: int | None = None
    """The bounds of that, by the new tokens and by the model's positions."""
    batch: int | None = None
    """The size of the batch, if the step can be measured at another."""
    dims: dict[str, int] = field(default_factory=dict)
    """The sizes of the named dimensions."""
    notes: list[str] = field(default_factory=list)
    """What the figures take as given."""
    left_out: list[str] = field(default_factory=list)
    """Why the figures are only lower bounds, if they are."""
    lightest: Timeline | None = None
    """If what we cannot know changes the step, this is the heaviest, and that is the lightest."""

    def totals(self, allocations: Iterable[Allocation]) -> list[int]:
        """Return how many bytes some of the allocations hold at each moment."""
        count = len(self.moments) or 1
        changes = [0] * (count + 1)
        for each in allocations:
            changes[min(each.start, count)] += each.bytes
            changes[min(max(each.end, not self.moments), count)] -= each.bytes
        return list(accumulate(changes[:count]))

    def peak_bytes(self) -> int:
        """Return the most that is held at once."""
        return max(self.totals(self.allocations))


class Resized(NamedTuple):
    """Other sizes than those that a step was asked for with."""

    batch: int | None = None
    context: int | None = None


Measure: TypeAlias = Callable[[Resized], Timeline]
