"""Tensors that were dumped on some device, as a run.

A dump does not say what was made from what. So its tensors become a chain, in the order in which
the other model computes those that they stand for.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import IO, Any

import ml_dtypes  # noqa: F401 - Teaches NumPy `bfloat16`.
import numpy as np

from exporter.analysis.compare.pairing import Pairing
from exporter.analysis.compare.run import RecordedTensor, Run
from exporter.errors import UsageError
from exporter.ir import Graph, GraphBuilder, NodeKind
from exporter.ir.tensors import format_shape
from exporter.running import DUMP
from exporter.running.recording import Recording

_TOO_MANY_FOR_CHANCE = 16


def run_of_dump(arrays: Mapping[str, Any], other: Run | None, file: IO[bytes]) -> Run:
    """Return a dump's run. Without another to go by, each of its tensors is an output."""
    builder, recording = GraphBuilder(), Recording(file)
    builder.graph.format = DUMP
    start = builder.input("input", "float32", (0,))
    recording.add(start, np.zeros(0, np.float32))
    for name, array in arrays.items():
        node = builder.node("Tensor", str(name), (), [start])
        builder.output(str(name), value := node.add_output(_dtype(array), array.shape))
        recording.add(value, array)
    flat = Run(builder.graph, recording)
    if other is None or other.graph.format == DUMP:
        return flat
    pairing, steps = Pairing(other, flat, is_coarse=True), [step for _, step in flat.outputs]
    ends = _ends(pairing, steps)
    times, time = {}, -1
    for step in steps:  # One that is like nothing stays behind the one that was dumped before it.
        partner = ends.get(step) or pairing.partner(step)
        times[step] = time = partner.time if partner else time
    steps.sort(key=lambda step: (times[step], step in ends))
    for before, step in zip([start, *(x.value for x in steps)], steps, strict=False):
        step.node.inputs = [before]
    recording.tensors[1:] = [step.tensor for step in steps]
    outputs = {x.inputs[0]: x for x in builder.graph.nodes if x.kind is NodeKind.OUTPUT}
    nodes = [start.producer, *(x.node for x in steps), *(outputs[x.value] for x in ends)]
    return Run(Graph(nodes=nodes, format=DUMP), recording)


def _ends(pairing: Pairing, steps: list[RecordedTensor]) -> dict[RecordedTensor, RecordedTensor]:
    """Find each output by its name, or by its values, or as the last tensor that is left."""
    ends: dict[RecordedTensor, RecordedTensor] = {}
    for name, output in pairing.a.outputs:
        fitting = [x for x in reversed(steps) if x.tensor.size == output.tensor.size]
        choices = [x for x in fitting if x.node.name == name]
        choices += [x for x in fitting if x is pairing.partner(output)]
        choices += [x for x in fitting if x not in pairing.pairs]
        if found := next((x for x in choices if x not in ends), None):
            ends[found] = output
    if not ends:
        name, output = pairing.a.outputs[0]
        raise UsageError(
            "The dump holds none of the model's outputs. Save one in it under its name, such as "
            f"{name!r}, which is {format_shape(output.tensor.shape)}."
        )
    return ends


def _dtype(array: Any) -> str:
    """Know half precision that was saved as `float32` by the digits that it lacks."""
    if array.dtype == np.float32 and len(np.unique(array.flat[:1024] % 1)) > _TOO_MANY_FOR_CHANCE:
        with np.errstate(over="ignore"):
            halves = (x for x in ("bfloat16", "float16") if (array.astype(x) == array).all())
            return next(halves, "float32")
    return str(array.dtype.name)
