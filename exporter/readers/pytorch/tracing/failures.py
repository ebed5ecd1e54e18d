"""Where a model's exception came from, for the message and for the graph."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, replace
from types import FrameType

import torch

from exporter.readers.pytorch.tracing.invocations import Invocation
from exporter.readers.pytorch.tracing.scopes import CallStack, Place, is_users_file
from exporter.readers.pytorch.tracing.structures import is_tensor

_FROM_TORCHSCRIPT = "The following operation failed in the TorchScript interpreter"


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception, and what was running."""

    error: BaseException
    place: Place
    call: Invocation | None
    """`None` if Python code between two ops raised."""
    tensors: list[tuple[str, torch.Tensor]]
    """The op's operands, or else the variables of the function that raised, by name."""


def explain(error: Exception, last_op: Failure | None, stack: CallStack) -> Failure:
    """Return the failure behind an exception. The last op to raise may have been forgiven."""
    if last_op and str(error).startswith(_FROM_TORCHSCRIPT):  # It drops the op's own message.
        return last_op
    if last_op and last_op.error in (error, error.__cause__):
        return replace(last_op, error=error)
    steps = list(traceback.walk_tb(error.__traceback__))
    place = stack.locate(steps[-1][0])
    for frame, line in steps:  # A frame's own line has moved on if it left a `with` block.
        if is_users_file(frame.f_code.co_filename):
            place = place._replace(user=f"{frame.f_code.co_filename}:{line}")
    variables = (_tensors_of(frame) for frame, _ in reversed(steps))
    return Failure(error, place, None, next(filter(None, variables), []))


def _tensors_of(frame: FrameType) -> list[tuple[str, torch.Tensor]]:
    return [(name, item) for name, item in frame.f_locals.items() if is_tensor(item)]
