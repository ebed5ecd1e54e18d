"""Small TensorFlow graphs, built without TensorFlow."""

from google.protobuf import text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from exporter.readers.tensorflow.messages import parse_binary
from exporter.readers.tensorflow.recognise import Container

TEXT = """
# A loop that multiplies by a variable.
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "_output_shapes" value { list { shape { dim { size: -1 } dim { size: 4 } } } } } }
node { name: "w" op: "VarHandleOp" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: 4 } } } } }
node { name: "old" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "fill" op: "Const" attr { key: "value" value { tensor {
  dtype: DT_HALF tensor_shape { dim { size: 3 } } half_val: 15360 } } } }
node { name: "loop" op: "While" input: "x" input: "w" input: "^old" device: "/cpu:0"
  attr { key: "T" value { list { type: DT_FLOAT type: DT_RESOURCE } } }
  attr { key: "_output_shapes" value { list { shape { unknown_rank: true } shape { } } } }
  attr { key: "cond" value { func { name: "test" } } }
  attr { key: "body" value { func { name: "step" } } } }
library {
  function {
    signature { name: "test" input_arg { name: "a" } input_arg { name: "h" }
      output_arg { name: "go" } }
    node_def { name: "nan" op: "IsNan" input: "a" }
    ret { key: "go" value: "nan:y:0" } }
  function {
    signature { name: "step" input_arg { name: "a" } input_arg { name: "h" }
      output_arg { name: "b" } output_arg { name: "g" } }
    node_def { name: "loop/read" op: "ReadVariableOp" input: "h" }
    node_def { name: "loop/top" op: "TopK" input: "a" }
    node_def { name: "loop/mul" op: "Mul" input: "loop/top:indices:0" input: "loop/read:value:0" }
    node_def { name: "loop/same" op: "Identity" input: "h" }
    ret { key: "b" value: "loop/mul:z:0" } ret { key: "g" value: "loop/same:output:0" } } }
versions { producer: 1000 }
"""
SIGNATURE = """signature_def { key: "serving_default" value {
  inputs { key: "in" value { name: "x:0" } } outputs { key: "out" value { name: "loop:0" } } } }"""
OBJECTS = """object_graph_def {
  nodes { children { node_id: 1 local_name: "run" } children { node_id: 2 local_name: "w" } }
  nodes { function { concrete_functions: "step" } }
  nodes { variable { dtype: DT_FLOAT shape { dim { size: 4 } } trainable: true name: "w" } }
  concrete_functions { key: "step" value { bound_inputs: 2 } } }"""


def graph_def():
    return text_format.Parse(TEXT, GraphDef())


def meta_graph():
    return text_format.Parse(f"graph_def {{ {TEXT} }} {SIGNATURE}", MetaGraphDef())


def traced_module():
    """As TensorFlow 2 saves a module without signatures: one function, which captures `w`."""
    return text_format.Parse(f"graph_def {{ {TEXT} }} {OBJECTS}", MetaGraphDef())


def as_saved_model(meta):
    saved = parse_binary(Container.SAVED_MODEL, b"\x08\x01")  # Schema version 1.
    saved.meta_graphs.append(meta)
    return b"\x08\x01" + saved.SerializeToString(deterministic=True).removesuffix(b"\x08\x01")


def doubling_calls(depth):
    """Functions that each call the next twice."""
    graph = GraphDef(node=[{"name": "x", "op": "Placeholder"}])
    graph.node.add(name="y", op=f"f{depth - 1}", input=["x"])
    for level in range(depth):
        op = f"f{level - 1}" if level else "Neg"
        ends = {"input_arg": [{"name": "x"}], "output_arg": [{"name": "y"}]}
        function = graph.library.function.add(signature={"name": f"f{level}", **ends})
        function.node_def.add(name="a", op=op, input=["x"])
        function.node_def.add(name="b", op=op, input=["a:y:0"])
        function.ret["y"] = "b:y:0"
    return graph
