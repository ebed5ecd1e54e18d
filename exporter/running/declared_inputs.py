"""The inputs that a file declares, and how the user's arrays and sizes fit them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from exporter.errors import MissingInputsError, UnknownShapeWarning, UsageError
from exporter.ir import Graph, Node
from exporter.ir.algorithms import reached_from
from exporter.ir.tensors import format_shape
from exporter.ir.work import BATCH
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.shapes import bound_symbols, given_inputs
from exporter.running.arguments import Arguments
from exporter.running.feeds import is_array
from exporter.running.layouts import layouts

_Setting = int | float | str | None


def described_inputs(graph: Graph) -> dict[str, InputSpec]:
    """Return the type of each input that must be fed, with a batch of 1 if that is open."""
    return {x.name: described_input(x) for x in graph.inputs if "default" not in x.attrs}


def described_input(node: Node) -> InputSpec:
    """Return the type of one input."""
    value = node.outputs[0]
    if value.shape is None or not all(isinstance(size, int) for size in value.shape[1:]):
        raise MissingInputsError(
            f"The input {node.name!r} is {format_shape(value.shape)}, so we cannot make it up. "
            "Pass inputs or dims, or give the command --dim or --input 1x3x224x224:float32."
        )
    shape = tuple(size if isinstance(size, int) else 1 for size in value.shape)
    return InputSpec(shape, "float32" if "quantization_scale" in node.attrs else value.dtype or "")


def dims_from_inputs(graph: Graph, request: Request) -> dict[str, int]:
    """Return the sizes that example inputs give a graph's open ones. Refuse any that do not fit."""
    stated = {node.name: node.outputs[0].shape for node in graph.inputs if node.outputs}
    leaves = [item for _, item in Arguments(request.inputs, {}).leaves()]
    if any(map(is_array, leaves)) and not isinstance(request.inputs, Mapping):
        # A traced model lists its nested tensors in order, with or without its settings.
        flat = [x for x in leaves if is_array(x) or len(leaves) == len(stated)]
        request = replace(request, inputs=tuple(x if is_array(x) else () for x in flat))
    named = {key: x for key, x in (request.kwargs or {}).items() if not isinstance(x, _Setting)}
    given = given_inputs(replace(request, kwargs=named), list(stated))
    for name in given:
        shape = stated[name]
        if shape and shape[0] is None:
            stated[name] = shape = (BATCH, *shape[1:])
        if shape is None or None in shape:
            message = f"{name!r} has sizes without names, which this format cannot be given."
            request.warn(UnknownShapeWarning(f"{message} Save the model with fixed sizes."))
    sizes = bound_symbols(stated, given)
    return {name: size for name, size in sizes.items() if isinstance(size, int)}


def unread_inputs(graph: Graph) -> set[str]:
    """Return the names of the inputs that no output depends on."""
    read = reached_from(graph.outputs, Node.producers)
    return {node.name for node in set(graph.inputs).difference(read)}


def matched(graph: Graph, arrays: Mapping[str, Any], unread: set[str]) -> Arguments:
    """Give each input of a file the array of its name, or else the next that fits it.

    An exporter may drop the inputs that the live model leaves `unread`. So those come last, unless
    the file has kept such inputs.
    """
    last = set() if unread_inputs(graph) else unread
    left = {_plain(name): arrays[name] for name in sorted(arrays, key=last.__contains__)}
    named = {x: left.pop(_plain(x.name)) for x in graph.inputs if _plain(x.name) in left}
    feeds, moves_channels = {}, False
    for node in graph.inputs:
        value = node.outputs[0]
        if node in named:
            array = named[node]
        elif "default" in node.attrs:
            continue
        elif (name := next((x for x in left if _suits(left[x], node)), None)) is not None:
            array = left.pop(name)
        else:
            listed = (f"{x.dtype} {format_shape(x.shape)}" for x in arrays.values())
            raise UsageError(
                f"The {graph.format} model's input {node.name!r} is {value.dtype} "
                f"{format_shape(value.shape)}, and none of those given is left to fit it: "
                f"{', '.join(listed) or 'there are none'}. Give one for each, in order or by name."
            )
        feeds[node.name] = next(layouts(array, value.shape), array)
        moves_channels |= feeds[node.name] is not array
    return Arguments(None, feeds, moves_channels)


def _plain(name: str) -> str:
    """Spell a name as any exporter would: `batch.image` and `batch_image:0` are the same."""
    return re.sub(r"[./]", "_", name.removeprefix("serving_default_").removesuffix(":0"))


def _suits(array: Any, node: Node) -> bool:
    value = node.outputs[0]
    takes_floats = "float" in (value.dtype or "float") or "quantization_scale" in node.attrs
    is_same_kind = takes_floats or array.dtype.kind != "f"
    if not array.ndim:
        is_same_kind &= (array.dtype == bool) == (value.dtype == "bool")
    return is_same_kind and next(layouts(array, value.shape), None) is not None
