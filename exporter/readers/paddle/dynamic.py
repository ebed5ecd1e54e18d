"""Reads a dynamic layer or function, by having Paddle convert one call to a static program."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import paddle

from exporter.errors import ExportError, ModelRunError, UnsupportedModelError
from exporter.ir import Graph, GraphBuilder, NodeKind, Tensor
from exporter.readers.paddle import pir, pir_live
from exporter.readers.paddle.compat import dynamic_mode, prepend_hook
from exporter.readers.paddle.examples import example_specs, named_leaves, undecorated
from exporter.readers.paddle.in_place import mark_overwrites, watched_overwrites
from exporter.readers.paddle.nodes import add_weight
from exporter.readers.paddle.programs import read_program
from exporter.readers.paddle.scopes import (
    make_bodies_relative,
    place_weights,
)
from exporter.readers.paddle.state import left_unchanged
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.scopes import sink_weights, split_path


def read_dynamic(model: Any, request: Request) -> Graph:
    """Return the graph of one call, in scopes named as the layer's attributes are."""
    if is_instance(model, "paddle", "TranslatedLayer", "PirTranslatedLayer"):
        return read_program(model.program(), request)
    with nullcontext() if paddle.in_dynamic_mode() else dynamic_mode():
        return _read_call(model, request)


def _read_call(model: Any, request: Request) -> Graph:
    name = getattr(model, "__name__", type(model).__name__)
    owner = getattr(model, "__self__", None) or getattr(model, "class_instance", None) or model
    layer = owner if isinstance(owner, paddle.nn.Layer) else paddle.nn.Layer()
    _check_convertible(layer, name)
    arguments = example_specs(model, name, request)
    timeline = _Timeline()
    with left_unchanged(layer), watched_overwrites() as overwrites:
        for each in layer.sublayers(include_self=True):
            if "forward" in vars(each):
                vars(each)["forward"] = undecorated(each.forward)
        timeline.watch(layer)
        converted = _convert(model, name, arguments)
    block = pir_live.main_block(converted.main_program, timeline.scope_of)
    mark_overwrites(block, overwrites)
    outputs = converted.outputs
    for output, value in named_leaves("output", outputs[0] if outputs else None):
        if isinstance(value, paddle.pir.Value):
            block.ops.append(pir.Op("pd_op.fetch", [value.id], [], {"name": output}))
    graph = pir.wire(block)
    graph.name = name
    _name_weights(graph, layer)
    place_weights(graph)
    sink_weights(graph)
    make_bodies_relative(graph)
    return graph


def _check_convertible(layer: Any, name: str) -> None:
    if not paddle.framework.use_pir_api():
        raise UnsupportedModelError(
            f"Reading {name} needs Paddle's PIR mode, which is off. Unset FLAGS_enable_pir_api, "
            "or save the layer with paddle.jit.save and pass that file."
        )
    if any(isinstance(each, paddle.pir.Value) for each in layer.parameters()):
        raise UnsupportedModelError(
            f"{name} was built in static mode, so it is part of a program. Pass that program, "
            "such as paddle.static.default_main_program()."
        )


def _convert(model: Callable[..., Any], name: str, arguments: Any) -> Any:
    def call(arguments: Any) -> Any:  # Converting the layer itself would replace its `forward`.
        # In a list of two, so that Paddle hands the result back as it is.
        return [model(*arguments[0], **arguments[1]), None]

    try:
        return paddle.jit.to_static(call, full_graph=True).get_concrete_program(arguments)[0]
    except ExportError:
        raise
    except Exception as error:
        # Paddle puts a traceback before the message, and C++ sources after it.
        message = str(error).rpartition(f"{type(error).__name__}: ")[2].partition("(at ")[0]
        cause = " ".join(message.split())[:600].rstrip(".")
        raise ModelRunError(
            f"{name} raised {type(error).__name__} while Paddle converted it to a static program: "
            f"{cause}. Check the example inputs, and that "
            "paddle.jit.to_static(model, full_graph=True) can run them."
        ) from error


@dataclass(slots=True)
class _Timeline:
    """Which layer made each op. Paddle numbers ops as it makes them, in every block alike."""

    marks: list[int] = field(default_factory=list)
    scopes: list[str] = field(default_factory=lambda: [""])
    """The scope before each mark, and after the last."""

    def watch(self, root: Any) -> None:
        """Mark the moments at which each sub-layer starts and ends."""
        running: list[tuple[str, str]] = [("", "")]
        calls: dict[str, int] = {}

        def enter(path: str) -> None:
            caller, outer = running[-1]
            own = path.removeprefix(f"{caller}.") if caller else path
            scope = f"{outer}/{own.replace('.', '/')}"
            calls[scope] = calls.get(scope, 0) + 1
            running.append((path, scope if calls[scope] == 1 else f"{scope}_call{calls[scope]}"))
            self._mark(running[-1][1])

        def leave(*_: Any) -> None:
            running.pop()
            self._mark(running[-1][1])

        for path, layer in root.named_sublayers():
            # Ours goes first: others, like weight_norm, add ops.
            prepend_hook(layer, lambda *_, path=path: enter(path))
            layer.register_forward_post_hook(leave)

    def scope_of(self, op: Any) -> str | None:
        """Return an op's scope, or `None` for a mark."""
        index = bisect_left(self.marks, op.id())
        return None if self.marks[index : index + 1] == [op.id()] else self.scopes[index]

    def _mark(self, scope: str) -> None:
        """Make an op, as there is no other way to learn the next number."""
        self.marks.append(paddle.full([], 0).get_defining_op().id())
        self.scopes.append(scope)


def _name_weights(graph: Graph, layer: Any) -> None:
    """Name weights as the state dict does, and add the parameters that this call left unused."""
    nodes = {node.outputs[0].name: node for node in graph.nodes if node.kind.is_weight}
    builder = GraphBuilder()
    builder.graph = graph
    parameters = dict(layer.named_parameters())
    for path, tensor in (*layer.named_buffers(), *parameters.items()):
        if path in parameters and tensor.name not in nodes:
            described = Tensor(tensor.dtype.name.lower(), tuple(tensor.shape))
            value = add_weight(
                builder, tensor.name, NodeKind.PARAMETER, described, tensor.trainable
            )
            nodes[tensor.name] = value.producer
        if node := nodes.get(tensor.name):
            node.original_name, (node.scope, node.name) = path, split_path(path, ".")
    learned = {tensor.name for tensor in parameters.values()}
    for name, node in nodes.items():  # Paddle calls every captured tensor a parameter.
        if name not in learned and (node.original_name or not node.attrs.get("trainable")):
            node.kind, node.attrs = NodeKind.BUFFER, {}
