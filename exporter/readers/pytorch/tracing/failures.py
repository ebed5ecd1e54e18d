"""Where a model's exception came from, for the message and for the graph."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, replace
from types import FrameType

import torch

from exporter.errors import ModelRunError
from exporter.ir.text import name_some
from exporter.readers.pytorch.tensors import spell_type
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


def run_error(name: str, inputs: list[str], failure: Failure, is_partial: bool) -> ModelRunError:
    """Return the error that tells the user of a failure."""
    error, place, call = failure.error, failure.place, failure.call
    where = f" in {'/'.join(place.call.scope)}" if place.call.scope else ""
    where += f" at {place.source}" if place.source else ""
    lines = [f"{name} raised {type(error).__name__}{where}: {error}"]
    remedy = "Check that the model runs on these inputs."
    if call:
        lines.append(f"The failing op is {call.op}({', '.join(map(spell_type, call.tensors))}).")
        if "meta" in str(error).lower() and any(each.is_meta for each in call.tensors):
            remedy = "Tensors on the meta device have no values: use real weights for this model."
    lines.append(f"The inputs were {name_some(inputs) or 'without tensors'}. {remedy}")
    if not is_partial:
        lines.append("To see the graph up to the failure, pass partial=True or --option partial.")
    return ModelRunError("\n".join(lines))
