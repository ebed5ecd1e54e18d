"""Runs a model in onnxruntime, and shows each tensor of its main graph to an observer.

onnxruntime hands over tensors only when a run ends. So we run a stretch of the nodes at a time, and
hold only that stretch's tensors and those that later ones read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from exporter.ir import Graph, Value
from exporter.ir.dtypes import element_bits
from exporter.ir.tensors import element_count
from exporter.readers.onnx import runtime
from exporter.readers.onnx.ordering import in_order, reads
from exporter.readers.onnx.protos import text
from exporter.readers.onnx.quantised import Dequantiser
from exporter.readers.onnx.weight_values import initializer_array
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.running.feeds import NUMPY_TYPES, observable

STRETCH_BYTES = 64 << 20
_UNKNOWN_ELEMENTS = 1 << 18
_FIRST_IR_WITHOUT_LISTED_WEIGHTS = 4


class Observed(NamedTuple):
    """What is left of a recorded run."""

    values: dict[str, Value]
    outputs: dict[str, Any]
    real: Callable[[str, Any], Any]
    """Gives the numbers that a tensor of this name stands for."""


def observe_run(
    graph: Graph,
    model: ModelProto,
    file: ModelFile | None,
    feeds: dict[str, Any],
    request: Request,
) -> Observed:
    """Show the inputs, the weights and the results of ops. External data lies beside `file`."""
    values = {x.name: x for node in graph.nodes for x in node.outputs if x.name}
    stored = {each.name: each for each in model.graph.initializer if each.name not in feeds}
    nodes = list(in_order(model.graph.node))
    dequantiser, ends, outputs = Dequantiser(nodes), {x.name for x in model.graph.output}, {}

    def show(name: str, array: Any) -> None:
        value = values.get(text(name))
        if value and isinstance(array, np.ndarray) and array.dtype.kind not in "OSU":
            assert request.observe
            request.observe(value, real := dequantiser.real(name, observable(array)))
            if name in ends:
                outputs[name] = real

    for name, array in feeds.items():
        show(name, array)
    for name, tensor in stored.items():
        show(name, initializer_array(tensor, file))
    last_read = {name: index for index, node in enumerate(nodes) for name in reads(node)}
    held, done = dict(feeds), 0
    for stretch in _stretches(nodes, values, last_read):
        part = part_of(model, stretch, held, stored)
        names = _expose(part, values)
        given = {each.name: held[each.name] for each in part.graph.input}
        results = runtime.run(part, file, given, request.runtime) if names else []
        done += len(stretch)
        for name, result in zip(names, results, strict=True):
            show(name, result)
        held |= zip(names, results, strict=True)
        held = {name: array for name, array in held.items() if last_read.get(name, -1) >= done}
        del results
    return Observed(values, outputs, dequantiser.real)


def _stretches(
    nodes: list[NodeProto], values: dict[str, Value], last_read: dict[str, int]
) -> Iterator[list[NodeProto]]:
    """Cut only where all that crosses is a plain array: no sequence, and no `bfloat16`."""
    start = size = uncut_until = 0
    counted: set[str] = set()
    for index, node in enumerate(nodes):
        for name in {*node.input, *node.output} - counted:
            counted.add(name)
            if value := values.get(text(name)):
                elements = element_count(value.shape) or _UNKNOWN_ELEMENTS
                size += elements * (element_bits(value.dtype) or 32) // 8
                if name in node.output and value.dtype not in NUMPY_TYPES:
                    uncut_until = max(uncut_until, last_read.get(name, 0))
        if (size >= STRETCH_BYTES and index >= uncut_until) or index == len(nodes) - 1:
            yield nodes[start : index + 1]
            start, size = index + 1, 0


def part_of(
    model: ModelProto, nodes: list[NodeProto], held: dict[str, Any], stored: dict[str, TensorProto]
) -> ModelProto:
    """Return a model of these nodes, which has no outputs yet."""
    version = max(model.ir_version, _FIRST_IR_WITHOUT_LISTED_WEIGHTS)
    part = ModelProto(
        ir_version=version, opset_import=model.opset_import, functions=model.functions
    )
    part.graph.node.extend(nodes)
    declared = {each.name: each for each in model.graph.input}
    sparse = {each.values.name: each for each in model.graph.sparse_initializer}
    for name in dict.fromkeys(name for node in nodes for name in reads(node)):
        if name in held and name in declared:
            part.graph.input.append(declared[name])
        elif name in held:
            code = helper.np_dtype_to_tensor_dtype(held[name].dtype)
            part.graph.input.append(
                helper.make_tensor_value_info(name, code, [None] * held[name].ndim)
            )
        elif name in stored:
            part.graph.initializer.append(stored[name])
        elif name in sparse:
            part.graph.sparse_initializer.append(sparse[name])
    return part


def _expose(part: ModelProto, values: dict[str, Value]) -> list[str]:
    """Make an output of every result that can be an array, and return the results' names."""
    names = []
    for name in [name for node in part.graph.node for name in node.output if name]:
        dtype, output = values[text(name)].dtype, name
        if dtype and dtype.startswith(("bfloat", "float8")):
            output = f"{name} as float32"
            part.graph.node.append(helper.make_node("Cast", [name], [output], to=TensorProto.FLOAT))
        elif dtype and dtype not in NUMPY_TYPES:
            continue
        part.graph.output.add(name=output)
        names.append(name)
    return names
