"""From an ML Program, the kind of model that is typed ops in blocks, to the graph."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable
from functools import cache
from typing import Any

from exporter.errors import MalformedError, UsageError
from exporter.ir import Attr, BodyKind, Graph, GraphBuilder, Node, Scope, Tensor, Value
from exporter.readers.coreml.ops import TABLE
from exporter.readers.coreml.parse import features, literal, program_type
from exporter.readers.coreml.variables import look_up
from exporter.readers.toolkit import Request, infer_shapes, split_path

_OPERANDS = (
    "x", "query", "key", "cond", "a", "b", "y", "pred", "state", "ls", "values", "loop_vars",
    "data", "quantized_data", "source_val", "nonzero_data", "indices_nonzero_data", "input",
    "indices", "updates", "update", "weight", "bias", "value",
)  # fmt: skip
"""The arguments that are data even if constant, in the order in which a node takes them."""
_WEIGHT = re.compile(r"(.+?)_((?:weight|bias|running_mean|running_var)(?!_0)(?:_.*)?)")
"""The converter names a weight that it makes up after an op, as `conv_2_weight_0`."""
_AFTER_INDEX = re.compile(r"(?:(?<=_\d)|(?<=_\d\d))_")

_Variable = tuple[Tensor | None, Callable[[], Value]]
"""What a name is if it is a constant, and its value. A constant gets a node only when asked."""


def program_graph(program: Any, description: Any, request: Request) -> Graph:
    """Return the graph of one function: the user's choice, or else the model's default."""
    names = sorted(program.functions)
    chosen = request.options.get("signature")
    if chosen is not None and chosen not in names:
        raise UsageError(f"The model has no function {chosen!r}. Use one of: {', '.join(names)}.")
    name = (
        chosen
        or description.default_function
        or ("main" if "main" in names else min(names, default=""))
    )
    function = program.functions.get(name)
    if function is None or function.opset not in function.blocks:
        raise MalformedError(f"the function {name!r} is missing")
    description = next((each for each in description.functions if each.name == name), description)
    graph = _Block(ChainMap()).convert(function.blocks[function.opset], function.inputs)
    attrs = {each.name: each.attrs for each in features(description.inputs)}
    for node in graph.inputs:
        node.attrs |= attrs.get(node.name, {})
    infer_shapes(graph, TABLE, request)
    return graph


class _Block:
    """Converts one block, which sees the names of those around it."""

    def __init__(self, outer: ChainMap[str, _Variable]) -> None:
        self._builder, self._names = GraphBuilder(), outer.new_child()

    def convert(self, block: Any, inputs: Any) -> Graph:
        """Return the block's graph."""
        for each in inputs:
            found = program_type(each.type)
            self._define(each.name, self._builder.input(each.name, found.dtype, found.shape))
        for operation in block.operations:
            if operation.type == "const" and len(operation.outputs) == 1:
                name = operation.outputs[0].name
                self._names[name] = self._constant(name, literal(operation.attributes["val"]))
            else:
                self._operation(operation)
        for name in block.outputs:
            self._builder.output(name, look_up(self._names, name)[1]())
        return self._builder.graph

    def _define(self, name: str, value: Value) -> None:
        self._names[name] = None, lambda: value

    def _constant(self, path: str, tensor: Tensor) -> _Variable:
        scope, name = _place(path)

        @cache
        def value() -> Value:
            added = self._builder.constant(name, tensor, scope)
            added.producer.original_name = path if scope else None
            return added

        return tensor, value

    def _operation(self, operation: Any) -> None:
        if not operation.type:
            raise MalformedError("an operation has no type")
        first = operation.outputs[0].name if operation.outputs else ""
        is_weight = operation.type.startswith("constexpr")
        scope, name = _place(first) if is_weight else split_path(first)
        arguments = {
            key: [self._constant(key, literal(each))]
            for key, each in operation.attributes.items()
            if key != "name"
        }
        for key, given in operation.inputs.items():
            arguments[key] = [
                look_up(self._names, each.name)
                if each.HasField("name")
                else self._constant(key, literal(each.literal))
                for each in given.items
            ]
        attrs: dict[str, Attr] = {}
        ports: list[tuple[str, Value]] = []
        for key in sorted(arguments, key=_order):
            match arguments[key]:
                case [(Tensor() as tensor, _)] if _is_setting(operation.type, key, tensor):
                    attrs[key] = tensor.values if tensor.shape else (tensor.values or [None])[0]
                case variables:
                    ports += [(key, value()) for _, value in variables]
        if is_weight:
            for _, value in ports:
                value.producer.scope = value.producer.scope or scope
        blocks = [_Block(self._names).convert(each, each.inputs) for each in operation.blocks]
        node = self._builder.node(operation.type, name, scope, [v for _, v in ports], attrs=attrs)
        node.input_names = tuple(key for key, _ in ports)
        self._attach(node, blocks)
        for each in operation.outputs:
            found = program_type(each.type)
            self._define(each.name, node.add_output(found.dtype, found.shape, name=each.name))

    def _attach(self, node: Node, blocks: list[Graph]) -> None:
        if node.op == "while_loop" and len(blocks) == 2:
            self._builder.loop(node, blocks[1], condition=blocks[0])
            return
        is_if = node.op == "cond" and len(blocks) == 2
        for index, block in enumerate(blocks):
            kind = (BodyKind.TRUE, BodyKind.FALSE)[index] if is_if else BodyKind.CASE
            self._builder.branch(node, kind, block, [None] * len(block.inputs))


def _order(key: str) -> tuple[int, str]:
    return _OPERANDS.index(key) if key in _OPERANDS else len(_OPERANDS), key


def _is_setting(op: str, key: str, tensor: Tensor) -> bool:
    """Tell a constant that reads better as an attribute: a word, a flag, or whole numbers."""
    is_numbers = bool(tensor.shape) and tensor.dtype not in ("int32", "uint32", "bool", "string")
    is_data = key in _OPERANDS and not (key == "value" and op.startswith("fill"))
    return tensor.values is not None and len(tensor.shape or ()) < 2 and not (is_numbers or is_data)


def _place(name: str) -> tuple[Scope, str]:
    """Split a weight's name. The dots in `layers.0.proj.weight` have become underscores."""
    weight = _WEIGHT.fullmatch(name)
    return (tuple(_AFTER_INDEX.split(weight[1])), weight[2]) if weight else split_path(name)
