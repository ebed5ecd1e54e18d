"""What is wrong with the numbers of one training call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from exporter.analysis.diagnosis.marking import diagnose
from exporter.errors import ExportWarning
from exporter.ir import Category, Graph, Mark, NodeKind
from exporter.readers.pytorch.training.wanted import Fault, Wanted

if TYPE_CHECKING:
    from exporter.readers.pytorch.training.calls import RealCall

_UNEXPLAINED = {
    Fault.LOSS: "The model's outputs are finite, but the gradient that comes back to them is not. "
    "Look at the loss and its targets.",
    Fault.RESULT: "The model's result is not finite, but a second call on that batch did not show "
    "why. With every=1, each real call is searched.",
    Fault.BACKWARD: "The backward pass left a weight's gradient not finite, but a second pass on "
    "that batch did not show why. Look at any term of the loss that reads the weights.",
}


def problems_of(call: RealCall, graph: Graph, sound_step: int | None) -> list[ExportWarning]:
    """Mark where problems begin, and return the warnings that name them.

    `sound_step` is the last one whose gradients were checked, if they were finite.
    """
    if call.problems is None:  # Several callbacks may share a call.
        call.problems = _diagnosed(call, graph)
    problems = list(call.problems)
    spoilt = [node for node in graph.nodes if node.mark is Mark.NOT_FINITE]
    if sound_step is not None and any(node.kind is NodeKind.PARAMETER for node in spoilt):
        text = (
            f"The loss and the gradients of step {sound_step} were finite, so it was the update "
            f"by the optimizer{call.optimizer_names()}. Look at its learning rate and epsilon, "
            "and at the weights' dtype."
        )
        problems[0] = ExportWarning(f"{problems[0]} {text}")
    if call.fault and (call.fault is Fault.LOSS or not spoilt):
        for node in graph.outputs:
            node.mark = Mark.NOT_FINITE
        marked = f"The outputs are marked {Mark.NOT_FINITE.value!r}."
        problems.append(ExportWarning(f"{_UNEXPLAINED[call.fault]} {marked}"))
    return problems


def _diagnosed(call: RealCall, graph: Graph) -> list[ExportWarning]:
    if call.is_repeated:  # The real call has updated the running statistics, perhaps with its NaN.
        norms = (node for node in graph.nodes if node.category is Category.NORMALIZATION)
        for value in (value for node in norms for value in node.inputs):
            if value and value.producer.kind is NodeKind.BUFFER:
                value.statistics = None
    found: list[ExportWarning] = []
    options = {"values": Wanted.VALUES in call.wanted, "find_nan": Wanted.FIND_NAN in call.wanted}
    is_half = any(value.dtype == "float16" for node in graph.nodes for value in node.outputs)
    diagnose(graph, options, found.append, loss_is_scaled=is_half, is_training=True)
    return found
