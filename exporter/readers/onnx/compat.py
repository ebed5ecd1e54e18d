"""What differs between releases of `onnx`. What crashes some is in `unsafe_for_onnx_inference`."""

from __future__ import annotations

import copy
from functools import cache
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper

from exporter.readers.toolkit.versions import is_older, require_version

require_version("onnx", onnx.__version__, "1.16", for_files=True)


def infer_node_outputs(
    schema: defs.OpSchema,
    node: NodeProto,
    types: dict[str, TypeProto],
    data: dict[str, TensorProto],
) -> dict[str, TypeProto]:
    """Run ONNX's inference for one node, which may omit operands."""
    if "" in node.input and _needs_type_of_omitted():
        types = {"": TypeProto(), **types}
    if node.op_type == "STFT" and all(each.name != "onesided" for each in node.attribute):
        node.attribute.append(schema.attributes["onesided"].default_value)  # 1.16 mistakes it.
    return onnx.shape_inference.infer_node_outputs(schema, node, types, data)


@cache
def _needs_type_of_omitted() -> bool:
    node = helper.make_node("Clip", ["x", ""], ["y"])
    types = {"x": helper.make_tensor_type_proto(TensorProto.FLOAT, [])}
    try:
        onnx.shape_inference.infer_node_outputs(defs.get_schema("Clip"), node, types)
    except KeyError:
        return True
    return False


def elements(proto: TensorProto) -> tuple[Any, ...] | None:
    """Return a tensor's elements, unless `onnx` gives only their bits, as 1.17 does of bfloat16."""
    array = numpy_helper.to_array(proto)
    return None if array.dtype.names else tuple(array.ravel().tolist())


def external_locations(model: ModelProto) -> set[str]:
    """Return the paths of the files that hold a model's tensors."""
    locations: set[str] = set()
    pending: list[Message] = [model]
    while pending:
        if isinstance(message := pending.pop(), TensorProto):
            locations.update(x.value for x in message.external_data if x.key == "location")
        else:
            for value in (value for field, value in message.ListFields() if field.message_type):
                pending += [value] if isinstance(value, Message) else value
    return locations


def for_runtime(model: ModelProto, folder: str | None, runtime_version: str) -> bytes:
    """Serialise a model. Before 1.21, onnxruntime cannot be told where external data lies."""
    if folder and is_older(runtime_version, "1.21") and external_locations(model):
        model = copy.deepcopy(model)
        onnx.load_external_data_for_model(model, folder)
    return model.SerializeToString()


def upgrade_advice(opset: int) -> str | None:
    """Say what to do if a model's operators are newer than the installed package."""
    if opset <= (known := defs.onnx_opset_version()):
        return None
    return (
        f"The model uses opset {opset}, and onnx {onnx.__version__} knows only up to {known}. "
        "Upgrade onnx."
    )
