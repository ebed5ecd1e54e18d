import random

import numpy as np
import pytest

import exporter
from exporter.errors import MissingInputsError, ModelRunError, UsageError
from exporter.ir import BodyKind, NodeKind
from exporter.passes.inline import inline
from exporter.readers.tensorflow.definitions import known_ops
from exporter.readers.toolkit.calls import InputSpec
from tests.support.graphs import ancestors, at, only, read, with_op
from tests.support.needs import require

tf = require("tensorflow")
SPEC = tf.TensorSpec([None, 4])


class Dense(tf.Module):
    def __init__(self, name, trainable=True):
        super().__init__(name=name)
        with self.name_scope:
            self.w = tf.Variable(tf.ones([4, 4]), name="w", trainable=trainable)

    @tf.Module.with_name_scope
    def __call__(self, x):
        return tf.nn.relu(x @ self.w)


class Net(tf.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Dense("first"), Dense("second", trainable=False)

    @tf.function(input_signature=[SPEC])
    def __call__(self, x):
        return {"scores": self.second(self.first(x))}

    @tf.function(input_signature=[SPEC])
    def embed(self, x):
        return {"embedding": self.first(x)}


class Lazy(tf.Module):
    w = None

    def __call__(self, x):
        if self.w is None:
            self.w = tf.Variable(np.random.rand(4, 2).astype("float32") * random.random(), name="w")
        return x @ self.w


def parameters(graph):
    found = [node for node in graph.walk() if node.kind is NodeKind.PARAMETER]
    return {node.path: (node.outputs[0].shape, node.attrs["trainable"]) for node in found}


def assert_reads_like_net(graph):
    flat = inline(graph)
    assert parameters(flat) == {"first/w": ((4, 4), True), "second/w": ((4, 4), False)}
    ops = [node.op for node in flat.nodes if node.kind is NodeKind.OP]
    assert ops == ["ReadVariableOp", "MatMul", "Relu"] * 2
    assert only(flat.inputs).path == "x"
    assert only(flat.outputs).path == "scores"
    assert only(flat.outputs).inputs[0].shape == (None, 4)
    assert ancestors(only(flat.outputs)) == set(flat.nodes) - set(flat.outputs)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net, path = Net(), str(tmp_path_factory.mktemp("saved"))
    tf.saved_model.save(net, path, {"serving_default": net.__call__, "embed": net.embed})
    return path


def test_the_table_of_ops_is_current():
    shipped = known_ops()
    registered = require("scripts.list_tensorflow_ops").registered().op
    public = [op for op in registered if hasattr(tf.raw_ops, op.name)]
    assert len(public) > 1000
    stale = [op.name for op in public if shipped.get(op.name) != op]
    # The table is of the newest TensorFlow, where these ops are defined otherwise.
    sparse = ["XlaSparseDenseMatmulGradWithCsrInput", "XlaSparseDenseMatmulWithCsrInput"]
    changed = {"2.15": ["TensorListGetItem"], "2.19": ["TensorListGetItem", *sparse]}
    assert stale == changed.get(tf.__version__[:4], [])


def test_module_function_and_trace_read_alike():
    net = Net()
    assert_reads_like_net(read(net))
    assert_reads_like_net(read(net.__call__))
    assert_reads_like_net(read(net.__call__.get_concrete_function()))


def test_saved_model_on_disk_and_loaded(saved):
    assert_reads_like_net(read(saved))
    loaded = tf.saved_model.load(saved)
    assert_reads_like_net(read(loaded))
    assert_reads_like_net(read(loaded, tf.ones([2, 4])))
    for model in (saved, loaded):
        assert only(read(model, signature="embed").outputs).name == "embedding"
        with pytest.raises(UsageError, match=r"'embed', 'serving_default'"):
            read(model, signature="absent")


def test_saved_model_without_signatures(tmp_path):
    tf.saved_model.save(Net(), str(tmp_path), signatures={})
    for model in (tmp_path, tf.saved_model.load(str(tmp_path))):
        assert parameters(read(model)) == {"first/w": ((4, 4), True), "second/w": ((4, 4), False)}


def test_edges_shapes_and_dtypes_are_tensorflows():
    def model(x):
        left, right = tf.split(x, 2, axis=1)
        values, indices = tf.math.top_k(right)
        with tf.control_dependencies([tf.debugging.check_numerics(left, "")]), tf.device("/cpu:0"):
            return tf.cast(indices, tf.float32) + values

    live = tf.function(model).get_concrete_function(SPEC).graph
    graph = read(live)
    assert len(graph.nodes) == len(live.get_operations())
    for op in live.get_operations():
        node = at(graph, op.name)
        assert (node.op, node.device or "") == (op.type, op.device)
        assert [f"{v.producer.path}:{v.port}" for v in node.inputs] == [t.name for t in op.inputs]
        assert [n.path for n in node.control_inputs] == [c.name for c in op.control_inputs]
        expected = [(t.dtype.name, tuple(t.shape)) for t in op.outputs]
        assert [(v.dtype, v.shape) for v in node.outputs] == expected


def test_named_ports_inside_a_function():
    @tf.function
    def inner(x):
        return tf.cast(tf.math.top_k(tf.split(x, 2, axis=1)[1]).indices, tf.float32)

    flat = inline(read(lambda x: inner(x) * 2.0, SPEC))
    top = only(with_op(flat, "TopKV2"))
    assert (top.scope, top.inputs[0].producer.op, top.inputs[0].port) == (("inner",), "Split", 1)
    assert only(with_op(flat, "Cast")).inputs == [top.outputs[1]]
    assert (top.outputs[1].port_name, top.outputs[1].shape) == ("indices", (None, 1))


def test_branches_and_loops_open_with_their_variables():
    layer = Dense("layer")

    def model(x, n):
        x = tf.switch_case(n, [lambda: tf.sin(x), lambda: tf.cos(x)])
        if n > 0:
            x = tf.square(x)
        for _ in tf.range(n):
            x = layer(x)
        return x

    graph = read(model, (SPEC, tf.constant(3)))
    kinds = [body.kind for node in graph.nodes for body in node.bodies]
    assert kinds == [BodyKind.CASE] * 2 + ["true branch", "false branch", "condition", "body"]
    flat = inline(graph)
    assert only(with_op(flat, "Square")).scope == ("cond", "then")
    assert only(with_op(flat, "Square")).outputs[0].shape == (None, 4)
    assert only(with_op(flat, "Cos")).inputs[0].producer is flat.inputs[0]
    assert only(with_op(flat, "ReadVariableOp")).inputs[0].producer.kind is NodeKind.PARAMETER
    product = only(with_op(flat, "MatMul"))
    assert product in ancestors(product)


def test_a_result_waits_for_side_effects():
    count = tf.Variable(0)

    def model(x):
        count.assign_add(1)
        return -x

    assert only(only(read(model, SPEC).outputs).control_inputs).op == "AssignAddVariableOp"


def test_tracing_changes_nothing():
    lazy, function = Lazy(), tf.function(lambda x: tf.nn.dropout(x, 0.5))

    def draws():
        return random.random(), np.random.rand(), float(tf.random.uniform([]))

    def seed():
        random.seed(1), np.random.seed(1), tf.random.set_seed(1)

    seed()
    expected = draws()
    seed()
    assert parameters(read(lazy, InputSpec((1, 4)))) == {"w": ((4, 2), True)}
    read(function, np.ones(3, "float32"))
    assert parameters(read(lambda x: lazy(x), SPEC)) == {"w": ((4, 2), True)}
    assert (lazy.w, function.experimental_get_tracing_count(), draws()) == (None, 0, expected)


def test_a_function_needs_inputs_until_it_has_run():
    function = tf.function(lambda x: x @ x)
    with pytest.raises(MissingInputsError):
        read(function)
    with pytest.raises(ModelRunError, match="Dimensions must be equal"):
        read(function, tf.ones([2, 3]))
    function(tf.ones([2, 2]))
    assert only(read(function).inputs).outputs[0].shape == (2, 2)


def test_inferred_shapes_match_the_traced_ones():
    def model(x):
        weight = tf.constant(np.random.rand(4, 500), tf.float32)
        y = x @ tf.linalg.solve(tf.ones((4, 4)), weight)  # We have no rule for a solver's shape.
        return tf.cond(tf.reduce_sum(y) > 0, lambda: tf.sin(y), lambda: tf.cos(y))

    graph_def = tf.function(model).get_concrete_function(SPEC).graph.as_graph_def()
    with pytest.warns(exporter.ExportWarning, match="infer_shapes"):
        read(graph_def)
    graph = read(graph_def, infer_shapes=True)
    for op in ("MatMul", "Sin"):
        assert only(with_op(graph, op)).outputs[0].shape == (None, 500)
    graph_def.node.add(name="custom", op="NotRegistered")
    with pytest.warns(exporter.ExportWarning, match="NotRegistered"):
        read(graph_def, infer_shapes=True)


def test_a_lone_checkpoint_is_named(tmp_path):
    tf.train.Checkpoint(net=Net()).save(str(tmp_path / "ckpt"))
    for path in (tmp_path, *tmp_path.iterdir()):
        with pytest.raises(exporter.ExportError, match="checkpoint, which holds weights but no"):
            read(path)


def test_a_logged_trace(tmp_path):
    writer = tf.summary.create_file_writer(str(tmp_path / "train"))
    tf.summary.trace_on()
    tf.function(lambda x: tf.sin(x))(tf.ones(2))
    with writer.as_default():
        tf.summary.trace_export("trace", step=0)
    writer.close()
    assert len(with_op(read(tmp_path, infer_shapes=True), "Sin")) == 1
