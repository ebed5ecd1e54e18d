"""Missing shapes are inferred, or else a warning says why they are missing."""

import pytest

from exporter.errors import UnknownShapeWarning
from tests.support.graphs import only, read, with_op
from tests.support.needs import require

tf = require("tensorflow")


def test_a_graph_that_stores_only_some_shapes():
    function = tf.function(lambda x: tf.linalg.det(tf.sin(x)))
    trace = function.get_concrete_function(tf.TensorSpec([2, 2]))
    graph_def = trace.graph.as_graph_def(add_shapes=True)
    del only(node for node in graph_def.node if node.op == "Sin").attr["_output_shapes"]
    assert only(x for x in read(graph_def).nodes if x.op == "Sin").outputs[0].shape == (2, 2)
    del only(x for x in graph_def.node if x.op == "MatrixDeterminant").attr["_output_shapes"]
    with pytest.warns(UnknownShapeWarning, match="'MatrixDeterminant'.*pass infer_shapes"):
        read(graph_def)


@pytest.mark.parametrize("infer_shapes", [False, True])
def test_an_input_without_a_shape_is_blamed(infer_shapes):
    with tf.Graph().as_default() as graph:
        tf.sin(tf.compat.v1.placeholder(tf.float32, name="x"))
    with pytest.warns(UnknownShapeWarning, match="'Sin'.*no shape for 'x'"):
        read(graph, infer_shapes=infer_shapes)


def test_what_inference_leaves_unknown_is_named():
    with tf.Graph().as_default() as graph:
        tf.io.parse_tensor(tf.compat.v1.placeholder(tf.string, []), tf.float32)
    with pytest.warns(UnknownShapeWarning, match="'ParseTensor'.*cannot infer"):
        read(graph.as_graph_def(), infer_shapes=True)


@pytest.mark.parametrize("has_handle_data", [True, False])
def test_variables_in_bodies_and_what_follows_calls(has_handle_data):
    with tf.Graph().as_default() as live:
        w = tf.Variable(tf.ones([4, 3]))

        @tf.function
        def model(x):
            x = tf.cond(x[0, 0] > 0, lambda: tf.sin(x @ w), lambda: x @ w)
            return tf.while_loop(lambda x: x[0, 0] < 9, lambda x: [x + tf.gather(w, 0)], [x])[0]

        result = tf.cos(model(tf.compat.v1.placeholder(tf.float32, [2, 4])))
    graph_def = live.as_graph_def()
    for function in graph_def.library.function:
        for node in function.node_def:
            node.attr.pop("_output_shapes", None)
        for arg in () if has_handle_data else function.signature.input_arg:
            arg.ClearField("handle_data")
    graph = read(graph_def, infer_shapes=True)
    for op in ("Sin", "Cos"):
        assert only(with_op(graph, op)).outputs[0].shape == result.shape
    assert only(with_op(graph, "ResourceGather")).outputs[0].shape == w.shape[1:]
