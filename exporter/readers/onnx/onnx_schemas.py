"""ONNX's own inference for one op, and its schemas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import onnx
from onnx import AttributeProto, NodeProto, TensorProto, defs, helper

from exporter.ir import Tensor
from exporter.ops import UNKNOWN
from exporter.readers.onnx.compat import infer_node_outputs
from exporter.readers.onnx.types import DTYPE_CODES, dtype_name, from_type, to_type

_LATEST = 1 << 30
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic
_REFUSALS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    RuntimeError,
    MemoryError,
    LookupError,
    ValueError,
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


def infer(
    schema: defs.OpSchema,
    attributes: Mapping[str, AttributeProto],
    operands: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Tensor] | None:
    """Return what ONNX works out for an op's outputs, or `None` if it finds the op wrong."""
    ports = _ports(schema.inputs, len(operands))
    if len(ports) < len(operands):
        return None
    given = [(port.type_str, each) for port, each in zip(ports, operands, strict=True) if each]
    bound = {type_str: each.dtype for type_str, each in given if each.dtype}
    node = NodeProto(op_type=schema.name, domain=schema.domain)
    node.output.extend(f"out{index}" if is_wanted else "" for index, is_wanted in enumerate(wanted))
    for name in attributes.keys() & schema.attributes.keys():
        node.attribute.append(attributes[name])
        node.attribute[-1].name = name  # A function's argument goes by another name.
    types, data = {}, {}
    for index, (port, operand) in enumerate(zip(ports, operands, strict=True)):
        name = f"in{index}" if operand else ""
        node.input.append(name)
        if operand:
            dtype = operand.dtype or bound.get(port.type_str) or _stand_in(port)
            if not dtype:
                return [UNKNOWN] * len(wanted)
            types[name] = to_type(Tensor(dtype, operand.shape))
            if (tensor := _with_data(operand)) is not None:
                data[name] = tensor
    try:
        found = infer_node_outputs(schema, node, types, data)
    except _REFUSALS:
        return None
    results = [
        from_type(found[out], declared=False) if out in found else UNKNOWN for out in node.output
    ]
    if any(type_str not in bound for type_str, _ in given):
        for index, port in enumerate(_ports(schema.outputs, len(wanted))):
            if port.type_str not in bound and len(port.types) > 1:
                results[index] = replace(results[index], dtype=None)
    return results


def _stand_in(port: defs.OpSchema.FormalParameter) -> str | None:
    """Return a dtype that a port accepts. ONNX needs one, even to work out only shapes."""
    codes = (_TENSOR_TYPES[each] for each in port.types if each in _TENSOR_TYPES)
    return dtype_name(min(codes, default=TensorProto.UNDEFINED))


def _with_data(tensor: Tensor) -> TensorProto | None:
    if tensor.values is None or not all(isinstance(each, int | float) for each in tensor.values):
        return None
    if tensor.dtype not in ("int64", "int32", "float32", "float64"):
        return None
    return helper.make_tensor("", DTYPE_CODES[tensor.dtype], tensor.shape, tensor.values)  # type: ignore[arg-type]
