"""What is wrong with the numbers of one training call."""

from __future__ import annotations

from enum import Enum, auto

from exporter.analysis.diagnosis.marking import diagnose
from exporter.errors import ExportWarning
from exporter.ir import Category, Graph, Mark, NodeKind
from exporter.readers.pytorch.training.wanted import Wanted


class Fault(Enum):
    """What was seen to be not finite."""

    RESULT = auto()
    LOSS = auto()
    """The gradient that the caller's own loss sent back."""


def find_problems(graph: Graph, wanted: Wanted, is_repeated: bool) -> list[ExportWarning]:
    """Mark where problems begin, and return the warning that names them, if there are any."""
    for node in graph.nodes if is_repeated else ():
        for value in node.inputs if node.category is Category.NORMALIZATION else ():
            if value and value.producer.kind is NodeKind.BUFFER:
                value.statistics = None  # The real call has updated it, perhaps with its NaN.
    found: list[ExportWarning] = []
    options = {"values": Wanted.VALUES in wanted, "find_nan": Wanted.FIND_NAN in wanted}
    is_half = any(value.dtype == "float16" for node in graph.nodes for value in node.outputs)
    diagnose(graph, options, found.append, loss_is_scaled=is_half)
    return found


def explain(graph: Graph, fault: Fault, problems: list[ExportWarning]) -> list[ExportWarning]:
    """Add to a call's problems a fault whose origin is not in its graph. The outputs are marked."""
    if fault is Fault.RESULT and any(node.mark is Mark.NOT_FINITE for node in graph.nodes):
        return problems
    for node in graph.outputs:
        node.mark = Mark.NOT_FINITE
    cause = (
        "The model's outputs are finite, but the gradient that comes back to them is not. "
        "Look at the loss and its targets."
        if fault is Fault.LOSS
        else "The model's result is not finite, but a second call on that batch did not show why. "
        "With every=1, each real call is searched."
    )
    return [*problems, ExportWarning(f"{cause} The outputs are marked {Mark.NOT_FINITE.value!r}.")]
