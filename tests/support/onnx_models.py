"""Small ONNX models for tests, and onnxruntime as the judge of their shapes."""

import numpy as np
import onnx

from exporter.ir import NodeKind
from tests.support.graphs import only
from tests.support.needs import require


def parse(text, opset=17):
    imports = f'"" : {opset}, "local" : 1, "custom" : 1, "com.microsoft" : 1'
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]>\n{text}")


def value(graph, name):
    return only(each for node in graph.walk() for each in node.outputs if each.name == name)


def contradicts(stated, array, symbols=None):
    """Tell whether a value's dtype or shape is not that of an array. Symbols are evaluated."""
    array = np.asarray(array)
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    if stated.dtype not in (None, array.dtype.name, onnx.TensorProto.DataType.Name(code).lower()):
        return True
    if stated.shape is None:
        return False
    sizes = [eval(dim, {}, symbols) if isinstance(dim, str) else dim for dim in stated.shape]
    pairs = zip(sizes, array.shape, strict=False)
    return len(sizes) != array.ndim or any(size not in (None, real) for size, real in pairs)


def wrong_values(graph, model, feeds, **symbols):
    """Run a model, and return the values of its main graph that we describe wrongly."""
    runtime = require("onnxruntime")
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    stated = {
        each.name: each
        for node in graph.nodes
        for each in node.outputs
        if node.kind is NodeKind.OP and each.name
    }
    del probe.graph.output[:], probe.graph.value_info[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in stated)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    arrays = runtime.InferenceSession(probe.SerializeToString(), options).run(None, feeds)
    pairs = zip(stated.values(), arrays, strict=True)
    return [(each, array.shape) for each, array in pairs if contradicts(each, array, symbols)]
