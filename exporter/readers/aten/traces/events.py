"""Streams a trace's events, and keeps each outermost op with the time that it caused.

Only ops' names, sizes and times are kept: the rest of a trace can hold hosts, paths and tokens.
"""

from __future__ import annotations

import codecs
import gzip
import json
import os
import re
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import ijson
import numpy as np

from exporter.errors import DamagedModelError, UsageError
from exporter.readers.toolkit.files import ModelFile

OPTIMIZER, COMMUNICATION, UNMATCHED = "optimizer", "communication", "not matched"
FORWARD, BACKWARD, WRAPPER = "forward", "backward", "wrapper"

_ROLES = {
    COMMUNICATION: r"_?c10d\w*::|nccl:|gloo:|record_param_comms|torch\W+distributed|FSDP::all_",
    OPTIMIZER: r"Optimizer\.\w+#",
    BACKWARD: r"autograd::engine::evaluate_function|torch::autograd::|\w+Backward\d*$",
    FORWARD: r"(?!aten::_transformer_encoder_layer_fwd)\w+::\w+$",
}
_OPS = ("cpu_op", "operator", "user_annotation")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "runtime", "xpu_runtime")
_COPIES = ("gpu_memcpy", "gpu_memset", "memcpy", "memset")
_COLLECTIVE = re.compile(r"[nr]ccl|msccl", re.IGNORECASE)
_FLOATS = {"float": "float32", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
_WITH_SHAPES = re.compile(r"aten::.*(linear|mm|matmul|conv|embedding|attention|lstm|gru)")
_LAUNCH = -1
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


class Call(NamedTuple):
    """What an event says of an op. Many events share one."""

    name: str
    shapes: tuple[tuple[int, ...], ...]
    dtype: str | None


@dataclass(slots=True, eq=False)
class Op:
    """An op of the forward or the backward pass, or a function around such ops."""

    call: Call
    role: str
    microseconds: float = 0
    dtype: str | None = None
    """That of the innermost product in it, which shows what autocast chose."""
    origin: Op | None = None
    """For a backward op, the forward one. For a function that is not compiled, its last op."""
    repeated: list[Op] | None = None
    """For a backward op, the forward ones that checkpointing runs again inside it."""


@dataclass(slots=True)
class Trace:
    """The ops of all steps. The time is that of their kernels, or without any their own."""

    forward: list[Op] = field(default_factory=list)
    others: list[Op] = field(default_factory=list)
    steps: dict[str, float] = field(default_factory=dict)
    device: str = "CPU:0"
    elsewhere: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    uncounted: dict[str, float] = field(default_factory=lambda: defaultdict(float))


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """Read a trace in Chrome's format, which may be compressed."""
    reader = _Reader()
    with ModelFile(path) as file:
        if file.is_dir:
            raise UsageError(f"{file} is a directory. Pass the one trace in it that you mean.")
        try:
            for event in _events(file):
                if isinstance(event, dict) and event.get("ph") == "X":
                    reader.add(event)
        except (ijson.JSONError, OSError, EOFError, zlib.error, *_MALFORMED):
            # The parser's own message would quote the file.
            raise DamagedModelError(
                f"{file} is no whole trace in JSON. Save it with the profiler's "
                "export_chrome_trace."
            ) from None
        if not reader.calls:
            raise UsageError(
                f"{file} has no ops of PyTorch's. Record it with torch.profiler, with "
                "ProfilerActivity.CPU among the activities."
            )
    return reader.finish()


def _events(file: ModelFile) -> Iterator[Any]:
    stream: Any = (
        gzip.GzipFile(fileobj=file.stream) if file.data[:2] == b"\x1f\x8b" else file.stream
    )
    head = stream.read(256)
    stream.seek(0)
    encoding = json.detect_encoding(head)
    is_list = head.decode(encoding, "ignore").lstrip().startswith("[")
    text = codecs.EncodedFile(stream, "utf-8", encoding, "replace")
    events = ijson.items(SimpleNamespace(read=text.read), "item" if is_list else "traceEvents.item")
    yield from events


@lru_cache(maxsize=4096)
def _role(name: str) -> str:
    return next((role for role, form in _ROLES.items() if re.match(form, name)), WRAPPER)


class _Reader:
    """Events come in any order, so they wait in flat arrays until all are there."""

    def __init__(self) -> None:
        self.calls: dict[Call, int] = {}
        self._threads: dict[str, array[float]] = defaultdict(lambda: array("d"))
        """For each event: its start and length, its call or `_LAUNCH`, and its number."""
        self._kernels: dict[int, float] = defaultdict(float)
        self._collectives: set[int] = set()
        self._devices: Counter[int] = Counter()
        self._trace, self._is_autograds = Trace(), False
        self._made: dict[tuple[bool, int], Op] = {}
        """The op behind each of autograd's numbers, which count apart for a repeated pass."""

    def add(self, event: dict[str, Any]) -> None:
        kind, name, args = str(event.get("cat")).lower(), event["name"], event.get("args") or {}
        length = float(event["dur"])
        if kind == "kernel":
            self._kernels[key := int(args.get("correlation", -1))] += length
            self._devices[int(args.get("device", 0))] += 1
            if _COLLECTIVE.search(name):
                self._collectives.add(key)
        elif kind in _COPIES:
            self._trace.uncounted["copies and fills, which are no kernels"] += length
        elif kind in _LAUNCHES:
            self._keep(event, length, _LAUNCH, args.get("correlation", -2))
        elif kind in _OPS and name.startswith("ProfilerStep#"):
            self._trace.steps[name] = length
        elif kind in _OPS[:2] or (kind in _OPS and _role(name) in (OPTIMIZER, COMMUNICATION)):
            call = Call(name, (), None)
            if _WITH_SHAPES.match(name):
                sizes = args.get("Input Dims") or args.get("Input dims") or ()
                shapes = tuple(
                    () if x and type(x[0]) is list else tuple(map(int, x)) for x in sizes
                )
                call = Call(name, shapes, _FLOATS.get((args.get("Input type") or [""])[0]))
            index = self.calls.setdefault(call, len(self.calls))
            self._keep(event, length, index, args.get("Sequence number", -1))

    def _keep(self, event: dict[str, Any], length: float, index: int, number: int) -> None:
        thread = self._threads[f"{event.get('pid')} {event.get('tid')}"]
        thread.extend((float(event["ts"]), length, index, int(number)))

    def finish(self) -> Trace:
        trace = self._trace
        if self._devices:
            trace.device = f"GPU:{self._devices.most_common(1)[0][0]}"
        threads = [np.frombuffer(each).reshape(-1, 4) for each in self._threads.values()]
        for events in sorted(threads, key=self._starts_backward):
            self._is_autograds = self._starts_backward(events)
            order = np.lexsort((events[:, 2] == _LAUNCH, -events[:, 1], events[:, 0]))
            self._walk(events[at].tolist() for at in order)
        if left := sum(self._kernels.values()):
            trace.uncounted["kernels that were launched before the trace began"] = left
        return trace

    def _starts_backward(self, events: Any) -> bool:
        """Tell autograd's own thread, which comes after those whose ops it refers to."""
        ops = events[events[:, 2] != _LAUNCH]
        first = list(self.calls)[int(ops[ops[:, 0].argmin(), 2])] if len(ops) else None
        return first is not None and _role(first.name) == BACKWARD

    def _walk(self, events: Iterator[list[float]]) -> None:
        """Follow one thread, and charge each kernel to the op that it was launched in."""
        calls = list(self.calls)
        stack: list[tuple[float, Op | str, Op | None]] = []
        """The open events: the end of each, who pays for it, and the backward op around it."""
        last: Op | None = None
        for start, length, index, number in events:
            while stack and start + length / 2 > stack[-1][0]:
                stack.pop()
            _, outer, backward = stack[-1] if stack else (0, UNMATCHED, None)
            if index == _LAUNCH:
                time = self._kernels.pop(int(number), 0)
                self._charge(COMMUNICATION if number in self._collectives else outer, time)
                continue
            call = calls[int(index)]
            owner = self._owner(call, int(number), outer, backward, last)
            if isinstance(owner, Op):
                owner.dtype = call.dtype or owner.dtype
                if owner.role == BACKWARD:
                    backward = last = owner
                elif number >= 0:  # Of the ops that share a number, the last has used it.
                    self._made[backward is not None, int(number)] = owner
            if not self._devices:
                self._charge(owner, length)
                self._charge(outer, -length if stack else 0)
            stack.append((start + length, owner, backward))

    def _owner(
        self, call: Call, number: int, outer: Op | str, backward: Op | None, last: Op | None
    ) -> Op | str:
        """Return a new op for an event, or else whatever it is a part of."""
        role, trace = _role(call.name), self._trace
        if role in (OPTIMIZER, COMMUNICATION):
            return role
        # A step may call the model itself, as Lightning's does. Only then are gradients on.
        is_closure = outer == OPTIMIZER and number >= 0 and call.name != "aten::zero_"
        if outer in (OPTIMIZER, COMMUNICATION) and role != BACKWARD and not is_closure:
            return outer
        around = outer if isinstance(outer, Op) else None
        if around and around.role == FORWARD:
            return around
        if role == BACKWARD:
            if around and around.role == BACKWARD and around.call.name.endswith(f" {call.name}"):
                return around
            origin = self._made.get((backward is not None, number))
            # What adds up a weight's gradient has no number, and follows the op that made it.
            op = Op(call, role, origin=last and last.origin if number < 0 else origin)
            trace.others.append(op)
            return op
        if backward and (number < 0 or role == WRAPPER):
            return outer
        if last and not backward and self._is_autograds:  # Older traces add gradients out here.
            return last
        op = Op(call, role)
        if backward:
            backward.repeated = backward.repeated or []
            backward.repeated.append(op)
        else:
            trace.forward.append(op)
        if around and around.role == WRAPPER and "Compiled" not in around.call.name:
            around.origin = op
        return op

    def _charge(self, owner: Op | str, microseconds: float) -> None:
        if isinstance(owner, Op):
            owner.microseconds += microseconds
        elif microseconds:
            self._trace.elsewhere[owner] += microseconds
