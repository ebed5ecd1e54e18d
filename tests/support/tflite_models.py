"""A small TFLite model, written without TensorFlow. A table is a dict whose `_` is its type."""

import struct

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

_OPS = ("FULLY_CONNECTED", "WHILE", "IF", "LESS", "TANH", "CUSTOM")
_ELEMENTS = {"Data": "u1", "CustomOptions": "u1", "Scale": "<f4", "ZeroPoint": "<i8"}


def tensor(name, *shape, **more):
    return {"_": "Tensor", "Name": name, "Shape": list(shape), "HasRank": True, **more}


def operator(op, inputs, outputs, options=None, **settings):
    table = {"_": "Operator", "OpcodeIndex": _OPS.index(op), "Inputs": inputs, "Outputs": outputs}
    if options is None:
        return table | settings
    code = getattr(tflite.BuiltinOptions, options)
    return table | {"BuiltinOptionsType": code, "BuiltinOptions": {"_": options, **settings}}


def subgraph(name, tensors, operators):
    ends = {"Inputs": [0], "Outputs": [len(tensors) - 1]}
    return {"_": "SubGraph", "Name": name, "Tensors": tensors, "Operators": operators, **ends}


def model():
    """Applies a quantised weight and a custom op, loops, and takes one of two branches."""
    scales = {"_": "QuantizationParameters", "Scale": [0.5, 2.0], "ZeroPoint": [0, 1]}
    tensors = [
        tensor("x", 1, 2, ShapeSignature=[-1, 2]),
        tensor("fc/kernel", 2, 2, Buffer=1, Quantization=scales),
        *(tensor(name, 1, 2) for name in ("fc/MatMul;fc/Relu", "own", "loop", "Identity")),
    ]
    operators = [
        operator("FULLY_CONNECTED", [0, 1, -1], [2], "FullyConnectedOptions", KeepNumDims=True),
        operator("CUSTOM", [2], [3], CustomOptions=list(flexbuffers.Dumps({"n": 3, "s": "a"}))),
        operator("WHILE", [3], [4], "WhileOptions", CondSubgraphIndex=1, BodySubgraphIndex=2),
        operator("IF", [0, 4], [5], "IfOptions", ThenSubgraphIndex=2, ElseSubgraphIndex=1),
    ]
    test = [tensor("a", 1, 2), tensor("go", Type=tflite.TensorType.BOOL)]
    step = [tensor("a", 1, 2), tensor("loop/Tanh", 1, 2)]
    codes = [getattr(tflite.BuiltinOperator, op) for op in _OPS]
    inputs = [{"_": "TensorMap", "Name": "in", "TensorIndex": 0}]
    return {
        "_": "Model",
        "Version": 3,
        "OperatorCodes": [
            {"_": "OperatorCode", "DeprecatedBuiltinCode": code, "CustomCode": "Own"}
            for code in codes
        ],
        "Subgraphs": [
            subgraph("main", tensors, operators),
            subgraph("test", test, [operator("LESS", [0, 0], [1])]),
            subgraph("step", step, [operator("TANH", [0], [1])]),
        ],
        "Buffers": [{"_": "Buffer"}, {"_": "Buffer", "Data": list(struct.pack("<4f", 1, 2, 3, 4))}],
        "SignatureDefs": [{"_": "SignatureDef", "SignatureKey": "run", "Inputs": inputs}],
    }


def as_flatbuffer(root):
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, "", root), b"TFL3")
    return bytes(builder.Output())


def _write(builder, field, item):
    """Return a number as it is, and the offset of anything else."""
    match item:
        case str():
            return builder.CreateString(item)
        case {"_": table, **fields}:
            written = {key: _write(builder, key, each) for key, each in fields.items()}
            getattr(tflite, f"{table}Start")(builder)
            for key, each in written.items():
                getattr(tflite, f"{table}Add{key}")(builder, each)
            return builder.EndObject()
        case [dict(), *_]:
            offsets = [_write(builder, field, each) for each in item]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        case list():
            return builder.CreateNumpyVector(np.array(item, _ELEMENTS.get(field, "<i4")))
    return item
