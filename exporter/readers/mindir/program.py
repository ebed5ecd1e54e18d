"""A model's message as plain data: functions, each a list of steps over named values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from exporter.errors import MalformedError
from exporter.ir import Attr, Tensor
from exporter.readers.mindir import attributes
from exporter.readers.mindir.attributes import Type
from exporter.readers.mindir.ops import INTERNAL_SETTINGS

CALL = "(call)"
"""The op of a step whose first input is the function, or the closure, that it calls."""

_REFERENCE = "REF::"
_SPELLINGS = {"switch_layer": "SwitchLayer", "make_list": "MakeTuple", "MakeList": "MakeTuple"}


class Instruction(NamedTuple):
    """One node of the file, other than a constant."""

    name: str
    op: str
    inputs: tuple[str, ...]
    settings: dict[str, Attr]
    type: Type
    domain: str


class Formal(NamedTuple):
    """One input of a function."""

    name: str
    label: str
    """The name without its function's."""
    type: Type


@dataclass(slots=True, eq=False)
class Function:
    """The main graph, or one that it calls. Each step comes after those that it reads."""

    name: str
    formals: list[Formal]
    steps: list[Instruction]
    results: list[str]


@dataclass(slots=True)
class Program:
    """Names are unique across a model, and a constant is stored only where it is first read."""

    functions: list[Function] = field(default_factory=list)
    """The main graph comes first."""
    weights: dict[str, tuple[str, Tensor]] = field(default_factory=dict)
    """Each weight's dotted path and type."""
    literals: dict[str, Attr] = field(default_factory=dict)
    monads: list[str] = field(default_factory=list)


def decode(model: Any) -> Program:
    """Return the program in a model. Raises `MalformedError`."""
    if not model.graph.outputs:
        raise MalformedError("it has no graph")
    primitives = {each.name: (each.op_type, _settings(each)) for each in model.primitives}
    program = Program()
    for graph in (model.graph, *model.functions):
        prefix = f"{graph.name}:"
        for weight in graph.parameters:
            path = weight.ref_key or weight.name.removeprefix(prefix)
            program.weights[weight.name] = path, attributes.tensor(weight)
        steps = []
        for node in graph.nodes:
            if not node.outputs:
                raise MalformedError("a node has no name")
            if node.op_type == "Constant":
                _add_constant(program, node)
            else:
                steps.append(_step(node, primitives))
        formals = [
            Formal(each.name, each.name.removeprefix(prefix), attributes.declared_type(each))
            for each in graph.inputs
        ]
        results = [each.name for each in graph.outputs]
        program.functions.append(Function(graph.name, formals, steps, results))
    return program


def _add_constant(program: Program, node: Any) -> None:
    if not node.attributes:
        raise MalformedError(f"the constant {node.outputs[0]!r} has no value")
    if node.attributes[0].type in attributes.MONADS:
        program.monads.append(node.outputs[0])
    else:
        program.literals[node.outputs[0]] = attributes.content(node.attributes[0])


def _step(node: Any, primitives: dict[str, tuple[str, dict[str, Attr]]]) -> Instruction:
    target, inputs = node.op_type.removeprefix(_REFERENCE), tuple(node.inputs)
    if target == node.op_type:
        op, settings = target, _settings(node)
    elif target in primitives:
        op, settings = primitives[target]
    else:
        op, settings, inputs = CALL, {}, (target, *inputs)
    if not op:
        raise MalformedError(f"the node {node.outputs[0]!r} has no op type")
    shape = next(filter(_is_shape, node.attributes), None)
    result = attributes.UNKNOWN if shape is None else attributes.result_type(shape)
    return Instruction(
        node.outputs[0], _SPELLINGS.get(op, op), inputs, settings, result, node.domain
    )


def _settings(caller: Any) -> dict[str, Attr]:
    return attributes.settings(
        each
        for each in caller.attributes
        if not (_is_shape(each) or each.name in INTERNAL_SETTINGS)
    )


def _is_shape(attribute: Any) -> bool:
    """Tell the type of a result from a primitive's setting that is also called `shape`."""
    is_setting = any(item.ints for item in attribute.values)
    return attribute.name == "shape" and not is_setting
