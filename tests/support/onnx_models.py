"""Small ONNX models for tests, and onnxruntime as the judge of their shapes."""

import re

import numpy as np
import onnx
from google.protobuf import text_format
from packaging.version import Version

from exporter.ir import NodeKind
from tests.support.graphs import only
from tests.support.needs import require

ENCODINGS = {
    "binary": lambda model: model.SerializeToString(deterministic=True),
    "syntax": lambda model: onnx.printer.to_text(model).encode(),
    "textproto": lambda model: serialize(model, "textproto"),
    "json": lambda model: serialize(model, "json"),
}
_QUOTED = re.compile(
    r"""(?P<kept> [=:] \s* (\{ \s*)? "[^"]*" | [=:] \s* \[ [^]]* \] )
    | (?<=\s) \[ (?P<node> "[^"]*" | [a-zA-Z]\w* ) \] (?= \s* \w+ \s* [,=])
    | (?P<name> "[^"]*" )""",
    re.VERBOSE,
)

MODEL = """
net (float[batch, 2] x, bool c) => (float[batch, 2] y) <float[2] bias = {1, 2}> {
    shifted = local.Shift <slope = 0.5> (x, bias)
    y = If (c) <
        then_branch = yes () => (float[batch, 2] a) { a = Softmax <axis = 1> (shifted) },
        else_branch = no () => (float[batch, 2] b) { s = Shape (x) b = Reshape (shifted, s) }
    >
}
<domain: "local", opset_import: ["" : 17]>
Shift <slope> (a, b) => (out) { sum = Add (a, b) out = LeakyRelu <alpha: float = @slope> (sum) }
"""

LAYERS = """
net (float[n, 2, 6, 6] x, int64 count) => (float[n, 4] y, float[?, n, 4] steps) <
    float[2, 2, 1, 1] kernel = {1, 2, 3, 4}, int64[1] zero = {0}, int64[1] one = {1}
> {
    ["/stem/Conv"] c = Conv <strides = [2, 2], pads = [0, 0, 0, 0], group = 1> (x, kernel)
    ["/stem/MaxPool"] p = MaxPool <kernel_shape = [2, 2]> (c)
    dims = Shape (p)
    first = Slice (dims, zero, one)
    rest = Constant <value = int64[1] {-1}> ()
    shape = Concat <axis = 0> (first, rest)
    flat = Reshape (p, shape)
    a, b = Split <axis = 1> (flat)
    t = Transpose <perm = [1, 0]> (b)
    m = MatMul (t, a)
    y, steps = Loop (count, "", a) <
        body = step (int64 i, bool go, float[n, 4] h) => (bool on, float[n, 4] g, float[n, 4] s) {
            on = Identity (go)
            g = Gemm <transB = 1> (h, m)
            s = Cast <to = 1> (g)
        }
    >
}
"""


def serialize(model, form):
    return onnx.serialization.registry.get(form).serialize_proto(model)


def parse(text, opset=17):
    imports = f'"" : {opset}, "local" : 1, "custom" : 1, "com.microsoft" : 1'
    text = f"<ir_version: 9, opset_import: [{imports}]>\n{text}"
    return onnx.parser.parse_model(text) if has_onnx("1.22") else _parse_without_quotes(text)


def has_onnx(version):
    return Version(onnx.__version__) >= Version(version)


def _parse_without_quotes(text):
    """Parse for an onnx that knows neither quoted names nor the names of nodes."""
    names = []

    def plain(match):
        if match["kept"]:
            return match[0]
        names.append((match["node"] or match["name"]).strip('"'))
        return f"NODE, QUOTED{len(names) - 1}_," if match["node"] else f"QUOTED{len(names) - 1}_"

    spelled = str(onnx.parser.parse_model(_QUOTED.sub(plain, text)))
    spelled = re.sub(r'output: "NODE"\s*output:', "name:", spelled)
    spelled = re.sub(r"QUOTED(\d+)_", lambda match: names[int(match[1])], spelled)
    return text_format.Parse(spelled, onnx.ModelProto())


def value(graph, name):
    return only(each for node in graph.walk() for each in node.outputs if each.name == name)


def contradicts(stated, array, symbols=None):
    """Tell whether a value's dtype or shape is not that of an array. Symbols are evaluated."""
    array = np.asarray(array)
    # Before 1.19, onnx keeps the dtypes that NumPy lacks in arrays of other dtypes.
    if has_onnx("1.19") or not re.match(r"bfloat|float[48]e|u?int4$", stated.dtype or ""):
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        names = array.dtype.name, onnx.TensorProto.DataType.Name(code).lower()
        if stated.dtype not in (None, *names):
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
