from google.protobuf import text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef

from exporter.ir import NodeKind
from exporter.passes.inline import inline
from tests.support.graphs import at, read, read_quietly, with_op
from tests.support.tensorflow_models import doubling_calls, graph_def


def test_a_function_may_be_named_like_a_loop():
    calls = text_format.Parse(str(doubling_calls(1)).replace("f0", "While"), GraphDef())
    assert len(with_op(inline(read_quietly(calls)), "Neg")) == 2


def test_a_placeholder_that_runs_a_function_is_an_op():
    odd = graph_def()
    odd.node[0].attr["f"].func.name = "test"
    assert at(read(odd), "x").kind is NodeKind.OP
