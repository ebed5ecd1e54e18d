"""A TensorFlow that has lost a private name."""

from tests.support.graphs import read
from tests.support.hiding import declared, hide_each_name
from tests.support.keras_versions import is_keras_3
from tests.support.needs import require

tf, keras = require("tensorflow"), require("keras")
compat = require("exporter.readers.tensorflow.compat")


class Scale(tf.Module):
    def __init__(self):
        self.factor, self.optimizer = tf.Variable(2.0), keras.optimizers.SGD()

    @tf.function
    def __call__(self, x):
        return tf.cond(x[0] > 0, lambda: x * self.factor, lambda: x)


def test_each_name_is_missed_only_by_what_needs_it():
    x, called = tf.ones(3), Scale()
    called(x)
    branches = tf.function(lambda x: tf.cond(x[0] > 0, lambda: -x, lambda: x))
    graph_def = branches.get_concrete_function(x).graph.as_graph_def()

    def job(*args, **options):
        return lambda: [(node.op, node.kind) for node in read(*args, **options).walk()]

    used = hide_each_name(job(called), job(Scale(), x), job(graph_def, infer_shapes=True))
    of_keras_2 = {"tf_keras.optimizers.Optimizer._built"} if is_keras_3(keras) else set()
    assert declared(compat) - used == of_keras_2
