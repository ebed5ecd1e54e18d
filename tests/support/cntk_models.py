"""Small CNTK models, written through our own schema. Shapes here are in stored order."""

from exporter.readers.cntk.model import Axis
from exporter.readers.cntk.ops import OPS
from exporter.readers.toolkit.schemas import message_class

Dictionary = message_class("exporter.readers.cntk", "tbexport.cntk.Dictionary")

BATCH = Axis(2**31 - 1, "defaultBatchAxis", False)
SEQUENCE = Axis(2**31 - 1, "defaultDynamicAxis", True)
INPUT, PARAMETER, CONSTANT, PLACEHOLDER = 0, 2, 3, 4


def axis(position):
    return Axis(position, "", True)


def variable(uid, shape, kind=INPUT, axes=(), **more):
    return dict(uid=uid, kind=kind, data_type=1, shape=shape, dynamic_axis=list(axes), **more)


def function(uid, op, inputs, name="", **settings):
    return {"uid": uid, "name": name, "op": OPS.index(op), "inputs": inputs, "attributes": settings}


def block(uid, name, root, arguments, weights=()):
    return function(uid, "Block", [*weights, *arguments.values()], name) | {
        "block_function_op_name": "Layer",
        "block_function_composite": {"root": root},
        "block_function_composite_arguments_map_keys": list(arguments),
        "block_function_composite_arguments_map_values": list(arguments.values()),
    }


def recurrence():
    axes = [SEQUENCE, BATCH]
    variables = [
        variable("x", (4,), axes=axes),
        variable("w", (4, 4), PARAMETER, name="W", needs_gradient=True),
        variable("start", (1,), CONSTANT, value={"floats": [0.5]}),
        variable("h_Output_0", (4,), PLACEHOLDER, axes),
    ]
    functions = [
        function("past", "PastValue", ["h_Output_0", "start"]),
        function("times", "Times", ["w", "argument"], outputRank=1),
        block("dense", "my.dense", "times", {"argument": "past_Output_0"}, ["w"]),
        function("h", "Plus", ["x", "dense_Output_0"]),
    ]
    return variables, functions


def layers():
    window = {"autoPadding": [True, False], "strides": (2, 3)}
    variables = [variable("x", (11, 2), axes=[BATCH]), variable("w", (3, 2, 8), PARAMETER)]
    functions = [
        function("c", "Convolution", ["w", "x"], dilation=(1, 1), transpose=False, **window),
        function("p", "Pooling", ["c_Output_0"], poolingWindowShape=(2,), **window),
        function("r", "Reshape", ["p_Output_0"], newShape=(3, -1)),
        function("s", "Slice", ["r_Output_0"], axis=axis(0), beginIndex=-2, endIndex=0),
        function("j", "Splice", ["s_Output_0", "s_Output_0"], axis=axis(1)),
    ]
    return variables, functions


def save(path, variables, functions):
    path.write_bytes(model_of(variables, functions).SerializeToString(deterministic=True))
    return path


def model_of(variables, functions):
    """Return a model whose root is the last function."""
    top = Dictionary(version=2)
    entries = {"root": functions[-1]["uid"], "inputs": variables, "primitive_functions": functions}
    for key, content in entries.items():
        _fill(top.entries[key], content)
    return top


def _fill(value, content):
    match content:
        case Axis(position, name, is_ordered):
            value.axis.index, value.axis.name = position, name.encode()
            value.axis.is_ordered = is_ordered
        case bool():
            value.flag = content
        case int():
            value.integer = content
        case str():
            value.text = content.encode()
        case tuple():
            value.shape.SetInParent()
            value.shape.dims.extend(content)
        case {"floats": floats}:
            value.array.dtype = 1
            value.array.shape.dims.append(len(floats))
            value.array.floats.values.extend(floats)
        case list():
            value.vector.SetInParent()
            for item in content:
                _fill(value.vector.items.add(), item)
        case dict():
            value.dictionary.SetInParent()
            for key, item in content.items():
                _fill(value.dictionary.entries[key], item)
