"""The table's shapes against TensorFlow's own."""

from exporter.ops import infer_types
from exporter.readers.tensorflow.ops import TABLE
from tests.support.graphs import only, read, read_quietly, with_op
from tests.support.needs import require

tf = require("tensorflow")


def many_ops(x):
    kernel, first = tf.ones((3, 2, 4, 6)), tf.transpose(x, (0, 3, 1, 2))
    rows = tf.reshape(x, (tf.shape(x)[0], -1, 4))
    return [
        tf.nn.conv2d(x, kernel, (2, 1), "VALID"),
        tf.nn.conv2d(x, kernel, 1, [[0, 0], [1, 2], [0, 3], [0, 0]], dilations=(2, 3)),
        tf.nn.conv2d(first, kernel, (3, 2), "SAME", "NCHW"),
        tf.nn.conv3d(x[:, None], kernel[None], [1, 1, 2, 2, 1], "SAME"),
        tf.nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "SAME"),
        tf.nn.atrous_conv2d(x, kernel, 2, "VALID"),
        tf.nn.conv2d_transpose(x, tf.ones((2, 2, 5, 4)), (2, 20, 24, 5), 2),
        tf.nn.max_pool2d(x, (3, 2), (2, 3), "VALID"),
        tf.raw_ops.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="VALID"),
        tf.nn.avg_pool2d(first, 3, 2, "SAME", "NCHW"),
        tf.image.resize(x, tf.shape(x)[1:3] * 2),
        tf.nn.depth_to_space(x, 2),
        tf.nn.space_to_depth(x, 2),
        tf.matmul(rows, rows, transpose_a=True),
        tf.matmul(rows[0], rows[1, :7], transpose_b=True),
        tf.einsum("bic,bjc->bij", rows, rows),
        tf.reduce_mean(x, (1, -2), keepdims=True),
        tf.reduce_sum(x, []),
        tf.argmax(x, 1),
        tf.math.top_k(x, 3)[1],
        *tf.split(x, 2, 1),
        *tf.split(x, [3, -1], 2),
        *tf.unstack(x, axis=-1),
        tf.stack([x, x], -2),
        tf.concat([x, x[:, 2:5]], 1),
        tf.squeeze(x[:, :1, ..., None], [1]),
        tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
        tf.gather(x, [[0, 1, 1], [1, 0, 0]], axis=2, batch_dims=1),
        tf.gather_nd(x, [[0, 1]]),
        tf.pad(x, [[0, 0], [1, 2], [3, 0], [0, 0]], "REFLECT"),
        tf.tile(x, [1, 2, 1, 3]),
        tf.broadcast_to(x[:1], (5, 10, 12, 4)),
        tf.one_hot(tf.range(tf.rank(x)), 7, axis=0),
        tf.where(x > 0, x[0, 0], 1.0),
        tf.random.uniform(tf.shape(rows)),
    ]


def test_shapes_are_tensorflows():
    traced = tf.function(many_ops, autograph=False).get_concrete_function(tf.ones((2, 10, 12, 4)))
    graph_def = traced.graph.as_graph_def()
    for node in graph_def.node:
        node.attr.pop("_output_shapes", None)
    graph = read_quietly(graph_def)
    infer_types(graph, TABLE)
    ours = {f"{node.path}:{x.port}": x.shape for node in graph.nodes for x in node.outputs}
    outputs = (x for op in traced.graph.get_operations() for x in op.outputs)
    theirs = {x.name: tuple(x.shape) for x in outputs if x.shape.is_fully_defined()}
    assert {name: ours[name] for name in theirs} == theirs


def test_inputs_size_the_open_axes_of_a_saved_model(tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable(tf.ones((3, 3, 2, 4)))
    module.call = tf.function(
        lambda image: tf.nn.conv2d(image, module.kernel, 2, "VALID"),
        input_signature=[tf.TensorSpec((None, None, None, 2))],
        autograph=False,
    )
    tf.saved_model.save(module, str(tmp_path), signatures=module.call)
    graph = read(tmp_path, {"image": (5, 9, 11, 2)})
    assert only(with_op(graph, "Conv2D")).outputs[0].shape == (5, 4, 5, 4)
    assert only(graph.outputs).inputs[0].shape == (5, 4, 5, 4)
