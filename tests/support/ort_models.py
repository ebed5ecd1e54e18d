"""Writes an ONNX model in ONNX Runtime's format, with only the fields that we read."""

import flatbuffers
import numpy as np
from onnx import AttributeProto


def as_ort(model):
    builder = flatbuffers.Builder()
    opsets = [{0: each.domain, 1: np.int64(each.version)} for each in model.opset_import]
    root = {1: {0: np.int64(model.ir_version), 1: opsets, 7: _graph(model.graph)}}
    builder.Finish(_write(builder, root), b"ORTM")
    return bytes(builder.Output())


def _graph(graph):
    infos = [*graph.input, *graph.output, *graph.value_info]
    return {
        0: [_tensor(each) for each in graph.initializer],
        1: [{0: each.name, 2: _type(each.type.tensor_type)} for each in infos],
        2: [_node(each) for each in graph.node],
        5: [each.name for each in graph.input],
        6: [each.name for each in graph.output],
    }


def _node(node):
    attributes = [_attribute(each) for each in node.attribute]
    names = {0: node.name, 2: node.domain, 5: node.op_type}
    return names | {8: list(node.input), 9: list(node.output), 10: attributes}


def _attribute(proto):
    fields = {0: proto.name, 2: np.int32(proto.type), 3: np.float32(proto.f), 4: np.int64(proto.i)}
    fields |= {5: proto.s, 8: np.float32(proto.floats), 9: np.int64(proto.ints)}
    if proto.type == AttributeProto.TENSOR:
        fields[6] = _tensor(proto.t)
    if proto.type == AttributeProto.GRAPH:
        fields[7] = _graph(proto.g)
    return fields


def _tensor(proto):
    data = np.float32(proto.float_data).tobytes() + np.int64(proto.int64_data).tobytes()
    dims, dtype = np.int64(proto.dims), np.int32(proto.data_type)
    return {0: proto.name, 2: dims, 3: dtype, 4: proto.raw_data or data}


def _type(tensor):
    sizes = [
        {0: np.int8(1), 1: np.int64(dim.dim_value)}
        if dim.HasField("dim_value")
        else {0: np.int8(2), 2: dim.dim_param}
        for dim in tensor.shape.dim
    ]
    shape = {1: {0: [{0: each} for each in sizes]}} if tensor.HasField("shape") else {}
    return {1: np.uint8(1), 2: {0: np.int32(tensor.elem_type), **shape}}


def _write(builder, item):
    """Write a string, a vector, or a table that is given as a dict by slots."""
    if isinstance(item, str | bytes):
        return builder.CreateString(item)
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_write(builder, each) for each in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    numbers = {slot: each for slot, each in item.items() if isinstance(each, np.number)}
    offsets = {slot: _write(builder, each) for slot, each in item.items() if slot not in numbers}
    builder.StartObject(max(item) + 1)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, number in numbers.items():
        getattr(builder, f"Prepend{number.dtype.name.title()}Slot")(slot, number.item(), 0)
    return builder.EndObject()
