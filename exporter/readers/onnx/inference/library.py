"""ONNX's own inference for one op, and its schemas."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

import onnx
from onnx import NodeProto, TensorProto, defs, helper

from exporter.readers.onnx.compat import infer_node_outputs
from exporter.readers.onnx.facts import UNKNOWN, Fact, dtype_name, from_type, to_type
from exporter.readers.onnx.inference.hazards import is_hazardous
from exporter.readers.onnx.inference.op import Op

_LATEST = 1 << 30
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic
_REFUSALS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    RuntimeError,
    MemoryError,
)
_TENSOR_TYPES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}


@lru_cache(maxsize=4096)
def schema_of(domain: str, op_type: str, version: int) -> defs.OpSchema | None:
    """Return the definition of an operator at an opset version, if ONNX has one."""
    try:
        return defs.get_schema(op_type, min(max(version, 0), _LATEST), domain)
    except defs.SchemaError:
        return None


@lru_cache(maxsize=4096)
def port_names(domain: str, op_type: str, version: int, count: int) -> tuple[str, ...]:
    """Return the name of each of an op's operands, or none if ONNX does not know them."""
    schema = schema_of(domain, op_type, version)
    ports = _ports(schema.inputs, count) if schema else []
    if len(ports) < count:
        return ()
    first = next((index for index, port in enumerate(ports) if port.option == _VARIADIC), count)
    return tuple(
        port.name if index < first else f"{port.name}_{index - first}"
        for index, port in enumerate(ports)
    )


def _ports(
    formals: Sequence[defs.OpSchema.FormalParameter], count: int
) -> list[defs.OpSchema.FormalParameter]:
    repeats = count - len(formals) if formals and formals[-1].option == _VARIADIC else 0
    return [*formals, *list(formals[-1:]) * repeats][:count]


def infer(op: Op, schema: defs.OpSchema) -> list[Fact] | None:
    """Return what ONNX works out for an op's outputs, or `None` if it finds the op wrong."""
    if is_hazardous(op):
        return None
    known = _attribute_names(schema)
    attributes = tuple(
        (name, proto.SerializeToString()) for name, proto in op.attributes.items() if name in known
    )
    facts = _infer(schema, attributes, tuple(op.operands), tuple(op.outputs))
    return None if facts is None else list(facts)


@cache
def _attribute_names(schema: defs.OpSchema) -> frozenset[str]:
    return frozenset(schema.attributes)


@lru_cache(maxsize=1024)
def _infer(
    schema: defs.OpSchema,
    attributes: tuple[tuple[str, bytes], ...],
    operands: tuple[Fact | None, ...],
    outputs: tuple[bool, ...],
) -> tuple[Fact, ...] | None:
    ports = _ports(schema.inputs, len(operands))
    if len(ports) < len(operands):
        return None
    given = [(port.type_str, fact) for port, fact in zip(ports, operands, strict=True) if fact]
    bound = {type_str: fact.dtype for type_str, fact in given if fact.dtype}
    node = NodeProto(op_type=schema.name, domain=schema.domain)
    node.output.extend(f"out{index}" if wanted else "" for index, wanted in enumerate(outputs))
    for name, serialized in attributes:
        node.attribute.add().ParseFromString(serialized)
        node.attribute[-1].name = name  # A function's argument goes by another name.
    types, data = {}, {}
    for index, (port, fact) in enumerate(zip(ports, operands, strict=True)):
        name = f"in{index}" if fact else ""
        node.input.append(name)
        if fact:
            dtype = fact.dtype or bound.get(port.type_str) or _stand_in(port)
            if not dtype:
                return ()
            types[name] = to_type(fact._replace(dtype=dtype))
            if (tensor := _tensor(fact)) is not None:
                data[name] = tensor
    try:
        found = infer_node_outputs(schema, node, types, data)
    except _REFUSALS:
        return None
    facts = [
        from_type(found[out], declared=False) if out in found else UNKNOWN for out in node.output
    ]
    if any(type_str not in bound for type_str, _ in given):
        for index, port in enumerate(_ports(schema.outputs, len(outputs))):
            if port.type_str not in bound and len(port.types) > 1 and schema.name != "Cast":
                facts[index] = facts[index]._replace(dtype=TensorProto.UNDEFINED)
    return tuple(facts)


def _stand_in(port: defs.OpSchema.FormalParameter) -> int:
    """Return a dtype that a port accepts. ONNX needs one, even to work out only shapes."""
    codes = (_TENSOR_TYPES[each] for each in port.types if each in _TENSOR_TYPES)
    return min(codes, default=TensorProto.UNDEFINED)


def _tensor(fact: Fact) -> TensorProto | None:
    if fact.values is None or not all(isinstance(each, int | float) for each in fact.values):
        return None
    if dtype_name(fact.dtype) not in ("int64", "int32", "float32", "float64"):
        return None
    return helper.make_tensor("", fact.dtype, fact.shape, fact.values)  # type: ignore[arg-type]
