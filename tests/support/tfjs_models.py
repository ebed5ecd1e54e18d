"""Small models of TensorFlow.js: a convolution, a pooling and a dense layer on 8x8x3."""

import math
import struct
from base64 import b64encode

from tests.support.keras_models import layer

WEIGHTS = {
    "conv/kernel": [3, 3, 3, 4],
    "conv/bias": [4],
    "dense/kernel": [36, 5],
    "dense/bias": [5],
}
SHARD = bytes(4 * sum(map(math.prod, WEIGHTS.values()))) + struct.pack("<2i", -1, 36)
"""The weights of the graph model, and then the shape to which it flattens."""


def _shape(sizes):
    return {"dim": [{"size": str(size)} for size in sizes]}


def _text(text):
    return {"s": b64encode(text.encode()).decode()}


def _ints(*numbers):
    return {"list": {"i": list(map(str, numbers))}}


def _node(name, op, *inputs, **attrs):
    return {"name": name, "op": op, "input": [*inputs], "attr": {"T": {"type": "DT_FLOAT"}} | attrs}


def _constant(name, sizes, dtype="DT_FLOAT"):
    value = {"tensor": {"dtype": dtype, "tensorShape": _shape(sizes)}}
    return {"name": name, "op": "Const", "attr": {"dtype": {"type": dtype}, "value": value}}


def _manifest(*more):
    weights = [{"name": name, "shape": x, "dtype": "float32"} for name, x in WEIGHTS.items()]
    return [{"paths": ["weights.bin"], "weights": [*weights, *more]}]


def graph_model(batch=1, flattens=False):
    """Unless it `flattens`, the dense layer is an `Einsum`, and no shape depends on `SHARD`."""
    valid, same_steps = _text("VALID"), _ints(1, 1, 1, 1)
    halves = {"ksize": _ints(1, 2, 2, 1), "strides": _ints(1, 2, 2, 1), "padding": valid}
    image = {"dtype": {"type": "DT_FLOAT"}, "shape": {"shape": _shape([batch, 8, 8, 3])}}
    shapes = WEIGHTS if flattens else WEIGHTS | {"dense/kernel": [3, 3, 4, 5]}
    conv, dense = (["x", "conv/kernel", "conv/bias"], ["dense/kernel", "dense/bias"])
    nodes = [
        {"name": "x", "op": "Placeholder", "attr": image},
        *(_constant(name, sizes) for name, sizes in shapes.items()),
        _node("conv/Relu", "_FusedConv2D", *conv, padding=valid, strides=same_steps),
        _node("pool", "MaxPool", "conv/Relu", **halves),
        _node("dense/Einsum", "Einsum", "pool", dense[0], equation=_text("bhwc,hwcd->bd")),
        _node("dense/BiasAdd", "BiasAdd", "dense/Einsum", dense[1]),
        _node("Identity", "Identity", "dense/BiasAdd"),
    ]
    if flattens:
        nodes[-3:-1] = [
            _constant("flat/shape", [2], "DT_INT32"),
            _node("flat/Reshape", "Reshape", "pool", "flat/shape"),
            _node("dense/BiasAdd", "_FusedMatMul", "flat/Reshape", *dense),
        ]
    return {
        "format": "graph-model",
        "signature": {"outputs": {"scores": {"name": "Identity:0"}}},
        "modelTopology": {"node": nodes, "versions": {"producer": 1000}},
        "weightsManifest": _manifest(
            *[{"name": "flat/shape", "shape": [2], "dtype": "int32"}] * flattens
        ),
    }


def layers_model():
    window = {"kernel_size": [3, 3], "padding": "valid", "batch_input_shape": [1, 8, 8, 3]}
    layers = [
        layer("Conv2D", "conv", filters=4, activation="relu", dtype="float32", **window),
        layer("MaxPooling2D", "pool", pool_size=[2, 2], padding="valid"),
        layer("Flatten", "flat"),
        layer("Dense", "dense", units=5),
    ]
    topology = {"class_name": "Sequential", "config": {"name": "net", "layers": layers}}
    return {"modelTopology": topology, "weightsManifest": _manifest()}
