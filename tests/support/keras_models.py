"""The configs and files of small Keras models, written without Keras."""

import io
import json

import h5py


def layer(op, name, *calls, **config):
    return {"class_name": op, "name": name, "config": config, "inbound_nodes": list(calls)}


def source(name, *shape):
    return layer("InputLayer", name, batch_input_shape=[None, *shape], dtype="float32")


def of(name, call=0, port=0, /, **kwargs):
    return [name, call, port, kwargs]


def functional(layers, outputs, name="model", calls=()):
    inputs = [[each["name"], 0, 0] for each in layers if each["class_name"] == "InputLayer"]
    config = {"layers": layers, "input_layers": inputs, "output_layers": outputs}
    return layer("Functional", name, *calls, **config)


def version_2():
    """Calls a nested model twice, and has a layer with several results."""
    dense = layer("Dense", "größe", units=4, activation="relu")
    inner = {"class_name": "Sequential", "name": "inner", "config": {"layers": [dense]}}
    window = {"kernel_size": [3], "strides": [2], "padding": "valid", "dilation_rate": [1]}
    layers = [
        source("x", 9, 2),
        layer("Conv1D", "conv", [of("x")], filters=4, **window),
        layer("MaxPooling1D", "pool", [of("conv")], pool_size=[2], strides=[2], padding="same"),
        inner | {"inbound_nodes": [[of("pool")], [of("inner")]]},
        layer("LSTM", "lstm", [of("inner", 1)], units=3, return_state=True, return_sequences=False),
        layer("Concatenate", "both", [of("lstm", 0, 1), of("lstm", 0, 2)], axis=-1),
        layer("Reshape", "rows", [of("both")], target_shape=[-1, 2]),
        layer("TFOpLambda", "half", of("rows", y=0.5), function="math.multiply"),
    ]
    return functional(layers, [["half", 0, 0]])


def version_3():
    """Records the shape of each tensor, and has an operation of `keras.ops`."""

    def call(*names):
        described = ({"shape": [None, 4], "keras_history": [name, 0, 0]} for name in names)
        return {"args": [{"class_name": "__keras_tensor__", "config": each} for each in described]}

    layers = [
        layer("InputLayer", "x", batch_shape=[None, 4], dtype="float32"),
        layer("Dense", "größe", call("x"), units=4) | {"build_config": {"input_shape": [None, 4]}},
        layer("Add", "add", call("x", "größe")) | {"module": "keras.src.ops.numpy"},
    ]
    return functional(layers, [["add", 0, 0]]) | {"module": "keras.src.models.functional"}


def doubling_calls(depth):
    """Models that each call the next twice."""
    model = functional([source("x", 4), layer("ReLU", "model", [of("x")])], [["model", 0, 0]])
    for _ in range(depth):
        twice = {**model, "inbound_nodes": [[of("x")], [of("model")]]}
        model = functional([source("x", 4), twice], [["model", 1, 0]])
    return model


def as_hdf5(tree):
    """Write dicts as groups, and lists as arrays of that shape. `@` starts an attribute's key."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        _fill(file, tree)
    return buffer.getvalue()


def _fill(group, tree):
    for key, item in tree.items():
        if key.startswith("@"):
            group.attrs[key[1:]] = json.dumps(item) if isinstance(item, dict) else item
        elif isinstance(item, dict):
            _fill(group.create_group(key), item)
        else:
            group.create_dataset(key, tuple(item), "float16")
