"""Whether the run that a user makes gives other outputs than the one that was recorded."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from exporter.analysis.compare.channels import output_error
from exporter.analysis.compare.dtypes import coarsest
from exporter.ir import Graph, Node, NodeKind
from exporter.ir.statistics import is_floating
from exporter.running.runs import PlainRun

_TIMES_TOLERANCE = 3


class Departure(NamedTuple):
    """A fused kernel or an optimisation that changes a model's outputs."""

    node: Node
    text: str
    makes_nan: bool


def departure_of(graph: Graph, plain: PlainRun) -> Departure | None:
    """Return where a plain run leaves the recorded one by more than rounding, if it does."""
    values = (value for node in graph.nodes for value in node.outputs)
    reals = (x for x in values if is_floating(x.dtype) or x.producer.kind is NodeKind.PARAMETER)
    dtypes = (value.dtype for value in reals)
    limit = _TIMES_TOLERANCE * math.sqrt(coarsest([*dtypes, plain.dtype]).epsilon)

    def error(a: Any, b: Any) -> float:
        if a.shape != b.shape:
            return math.inf
        return output_error(a, b) if a.dtype.kind in "fc" else 0.0  # Rounding can break a tie.

    errors = {value: error(plain.recorded[value], x) for value, x in plain.outputs.items()}
    worst = max(errors, key=errors.__getitem__, default=None)
    if worst is None or errors[worst] <= limit:
        return None
    if (blame := plain.blame(lambda a, b: error(a, b) > limit)) is None:
        return None
    node, text = blame
    makes_nan = bool(np.isnan(plain.outputs[worst]).sum() > np.isnan(plain.recorded[worst]).sum())
    if makes_nan:
        text += " With it, the output holds NaN."
    elif math.isfinite(errors[worst]):
        text += f" The output moves by a relative error of {errors[worst]:.2g}."
    return Departure(node or worst.producer, text, makes_nan)
