"""ONNX Runtime's `.ort` files: an optimised ONNX model, in a FlatBuffer.

The numbers are the slots of the fields in its schema, `ort.fbs`.
"""

from __future__ import annotations

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Graph
from exporter.ir.tensors import MOST_FOLLOWED
from exporter.readers.onnx.model import graph_of
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.flatbuffer import Table, root_table
from exporter.readers.toolkit.reader import Request

_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
_NUMBER, _SYMBOL = 1, 2
_MOST_TENSOR_BYTES = 8 * MOST_FOLLOWED
"""A longer tensor is a weight, and stays in the file."""


def read_file(file: ModelFile, request: Request) -> Graph:
    """Read the file as the ONNX model that it holds."""
    stored = root_table(file.data).table(1)
    graph = stored and stored.table(7)
    if stored is None or graph is None:
        raise MalformedError("it has no graph")
    model = ModelProto(ir_version=stored.number(0, "q"))
    for opset in stored.tables(1):
        model.opset_import.add(domain=opset.text(0), version=opset.number(1, "q"))
    _graph(graph, model.graph, depth=0)
    return graph_of(model, request)


def _graph(table: Table, proto: GraphProto, depth: int) -> None:
    limits.NESTING.check(depth)
    proto.SetInParent()
    for tensor in table.tables(0):
        _tensor(tensor, proto.initializer.add())
    for sparse in table.tables(7):
        if values := sparse.table(0):
            _tensor(values, proto.sparse_initializer.add(dims=sparse.numbers(2, "q")).values)
    types = {}
    for value in table.tables(1):
        info = proto.value_info.add(name=value.text(0))
        _type(value.table(2), info.type)
        types[info.name] = info.type
    for slot, infos in ((5, proto.input), (6, proto.output)):
        for name in table.texts(slot):
            infos.add(name=name, type=types.get(name))
    for node in table.tables(2):
        _node(node, proto.node.add(), depth)


def _node(table: Table, proto: NodeProto, depth: int) -> None:
    proto.name, proto.domain, proto.op_type = table.text(0), table.text(2), table.text(5)
    proto.input.extend(table.texts(8))
    proto.output.extend(table.texts(9))
    for attribute in table.tables(10):
        _attribute(attribute, proto.attribute.add(name=attribute.text(0)), depth)


def _attribute(table: Table, proto: AttributeProto, depth: int) -> None:
    """Fill in the field that the attribute's type names. The types are numbered as in ONNX."""
    match code := table.number(2, "i"):
        case AttributeProto.FLOAT:
            proto.f = table.number(3, "f")
        case AttributeProto.INT:
            proto.i = table.number(4, "q")
        case AttributeProto.STRING:
            proto.s = table.text(5).encode()
        case AttributeProto.TENSOR if tensor := table.table(6):
            _tensor(tensor, proto.t)
        case AttributeProto.GRAPH if graph := table.table(7):
            _graph(graph, proto.g, depth + 1)
        case AttributeProto.FLOATS:
            proto.floats.extend(table.numbers(8, "f"))
        case AttributeProto.INTS:
            proto.ints.extend(table.numbers(9, "q"))
        case AttributeProto.STRINGS:
            proto.strings.extend(each.encode() for each in table.texts(10))
        case AttributeProto.TENSORS:
            for tensor in table.tables(11):
                _tensor(tensor, proto.tensors.add())
        case _:
            raise MalformedError(f"the attribute {proto.name!r} has no value")
    proto.type = code


def _tensor(table: Table, proto: TensorProto) -> None:
    proto.name, proto.data_type = table.text(0), table.number(3, "i")
    proto.dims.extend(table.numbers(2, "q"))
    if data := table.blob(4, _MOST_TENSOR_BYTES):
        proto.raw_data = data
    if table.span(5)[1] <= MOST_FOLLOWED:
        proto.string_data.extend(each.encode() for each in table.texts(5))


def _type(table: Table | None, proto: TypeProto) -> None:
    for _ in range(limits.NESTING.most):
        if table is None or (value := table.table(2)) is None:
            return
        kind = table.number(1, "B")
        if kind == _SEQUENCE:
            table, proto = value.table(0), proto.sequence_type.elem_type
        elif kind == _MAP:
            proto.map_type.key_type = value.number(0, "i")
            table, proto = value.table(1), proto.map_type.value_type
        else:
            if kind == _TENSOR:
                _tensor_type(value, proto.tensor_type)
            return


def _tensor_type(table: Table, proto: TypeProto.Tensor) -> None:
    proto.elem_type = table.number(0, "i")
    if shape := table.table(1):
        proto.shape.SetInParent()
        for dimension in shape.tables(0):
            dim, size = proto.shape.dim.add(), dimension.table(0)
            if size and size.number(0, "b") == _NUMBER:
                dim.dim_value = size.number(1, "q")
            elif size and size.number(0, "b") == _SYMBOL:
                dim.dim_param = size.text(2)
