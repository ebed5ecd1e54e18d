"""Measures each tensor where it lies, or shows it to the caller's own observer."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import torch

from exporter.ir import Node, Statistics, Value
from exporter.ir.dtypes import LARGEST_HALF
from exporter.ir.work import MULTIPLYING
from exporter.readers.aten.aliasing import VIEW_WRITE
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.tracing.invocations import Invocation
from exporter.running.statistics import PIECE, measure, together, with_units

Measure = Callable[[torch.Tensor], Statistics | None]

_PIECE_ON_ACCELERATOR = 1 << 24
"""Larger, because the host waits for the device after each."""

_BUCKETS = 30
_WIDE = (torch.float64, torch.complex128, torch.int64, torch.int32)
_FLOATS_OF_NUMPY = (torch.float16, torch.float32, torch.float64)


class Values(Probe):
    """Looks at each value once, while its tensor still holds it."""

    def __init__(self, look: Callable[[Value, torch.Tensor], None]) -> None:
        self._look = look
        self._seen: set[Value] = set()
        self._is_writing = self._reads_upcast = False
        self._upcast: MutableMapping[int, torch.Tensor] = WeakValueDictionary()
        """What the code casts to `float32` in so many words, and what is computed from that."""

    def run(self, call: Invocation, op: Callable[[], Any]) -> Any:
        """Run an op. One that writes in place has spoilt a `view_write` that it reads."""
        self._is_writing = bool(call.written)
        self._reads_upcast = any(id(each) in self._upcast for each in call.tensors)
        self._reads_upcast &= call.operator.category not in MULTIPLYING
        result = op()
        asks = call.op == "float" or any(x is torch.float32 for x in call.arguments.values())
        if (asks or self._reads_upcast) and isinstance(result, torch.Tensor):
            self._upcast[id(result)] = result
        return result

    def holds(self, tensor: torch.Tensor, value: Value) -> None:
        """Look at a value's elements."""
        if value not in self._seen and not (self._is_writing and value.producer.op == VIEW_WRITE):
            self._seen.add(value)
            self._look(value, tensor)

    def ran(self, node: Node) -> None:
        """Note that the op is over, and whether its large values are safe in any dtype."""
        if self._reads_upcast and any(
            x.statistics and x.statistics.magnitude > LARGEST_HALF for x in node.outputs
        ):
            node.attrs["upcast"] = True
        self._is_writing = False


def as_arrays(observe: Callable[[Value, Any], Any]) -> Callable[[Value, torch.Tensor], None]:
    """Return what shows tensors to an observer. An array that it returns takes a tensor's place."""
    stored: set[int] = set()

    def look(value: Value, tensor: torch.Tensor) -> None:
        if (array := array_of(tensor)) is None:
            return
        if value.producer.kind.is_stored:
            stored.add(address_of(tensor))
        if (other := observe(value, array)) is not None and address_of(tensor) not in stored:
            with compat.plain_ops(), suppress(RuntimeError):  # An expanded tensor takes no write.
                compat.physical(tensor).data.copy_(torch.tensor(other))

    return look


def array_of(tensor: torch.Tensor) -> Any:
    """Return a tensor's elements, which may be its own memory, or `None` if they cannot be read."""
    with compat.plain_ops():
        if (plain := readable(tensor)) is None:
            return None
        if plain.dtype is torch.complex32:
            plain = plain.cfloat()
        elif plain.is_floating_point() and plain.dtype not in _FLOATS_OF_NUMPY:
            plain = plain.float()
        return plain.numpy(force=True)


def address_of(tensor: torch.Tensor) -> int:
    """Return where the memory begins that a tensor shares with its views, or 0 if it has none."""
    with compat.plain_ops(), suppress(RuntimeError, ValueError):
        return int(compat.physical(tensor).untyped_storage().data_ptr())
    return 0


def statistics_of(tensor: torch.Tensor, with_histogram: bool = False) -> Statistics | None:
    """Return a tensor's statistics, if its elements can be read. Complex ones count by size."""
    with compat.plain_ops():
        if tensor.is_sparse and not tensor.is_meta:
            stored = tensor.detach().coalesce().values()
            zeros = tensor.numel() - stored.numel()
            return together(statistics_of(stored), Statistics(zeros, zeros=zeros))
        plain = readable(tensor)
        if plain is None or not plain.numel():
            return None
        flat = _flattened(plain)
        pieces = flat.split(PIECE if flat.is_cpu else _PIECE_ON_ACCELERATOR)
        found = measure(map(_as_floats, pieces), torch)
        if plain.dtype in _FLOATS_OF_NUMPY or plain.dtype is torch.bfloat16:
            found = with_units(found, plain)
        buckets = _histogram(pieces, found) if with_histogram and found.finite else []
        copies = plain.numel() // flat.numel()
    if copies == 1 and not buckets:
        return found
    names = ("elements", "zeros", "nans", "infinities", "minus_infinities")
    counts = {name: getattr(found, name) * copies for name in names}
    return replace(found, histogram=tuple(each * copies for each in buckets), **counts)


def record(value: Value, tensor: torch.Tensor, measure: Measure = statistics_of) -> None:
    """Give a value its tensor's statistics."""
    value.statistics = measure(tensor)


def _histogram(pieces: Sequence[torch.Tensor], found: Statistics) -> list[int]:
    """Count with `bincount`, because `histc` is refused where algorithms must be deterministic."""
    if found.minimum == found.maximum:
        return [found.finite]
    low, high = found.minimum / found.magnitude, found.maximum / found.magnitude
    counts = pieces[0].new_zeros(_BUCKETS, dtype=torch.int64)
    for piece in map(_as_floats, pieces):
        finite = piece[piece.isfinite()] if found.non_finite_share else piece
        places = (finite / found.magnitude).sub_(low).mul_(_BUCKETS / (high - low))
        counts += places.clamp_(0, _BUCKETS - 1).int().bincount(minlength=_BUCKETS)
    return list(counts.tolist())


def readable(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return a plain tensor with the same elements, unless that takes other processes or code."""
    tensor = compat.physical(tensor)
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or compat.has_own_dispatch(tensor):
        return None
    if tensor.layout is not torch.strided or tensor.is_nested:
        return None
    plain = tensor.detach()
    if plain.is_quantized:
        return plain.dequantize()
    return None if compat.is_opaque(plain.dtype) else plain


def _flattened(tensor: torch.Tensor) -> torch.Tensor:
    """Return the elements in the order of memory, and those of an expanded tensor only once."""
    once = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return once.permute(sorted(range(once.dim()), key=once.stride, reverse=True)).reshape(-1)


def _as_floats(tensor: torch.Tensor) -> torch.Tensor:
    """Return real numbers in a type that every op takes, and that is wide enough for them."""
    is_wide = tensor.dtype in _WIDE and tensor.device.type != "mps"
    real = tensor.abs() if tensor.is_complex() else tensor
    return real.to(torch.float64 if is_wide else torch.float32)
