"""Small Caffe networks, written without Caffe."""

from google.protobuf import text_format

from exporter.readers.toolkit.schemas import message_class


def net(text):
    return text_format.Parse(text, message_class("exporter.readers.caffe", "tbexport.caffe.Net")())


def layer(type, name, bottoms, settings="", tops=None):
    blobs = [f'bottom: "{each}"' for each in bottoms.split()]
    blobs += [f'top: "{each}"' for each in (tops or name).split()]
    return f'layer {{ name: "{name}" type: "{type}" {" ".join(blobs)} {settings} }}\n'


def source(name, *shape):
    return layer("Input", name, "", f"input_param {{ shape {{ dim: {list(shape)} }} }}")


ONE_NETWORK = (
    source("x", 1, 3, 8, 8)
    + layer("Convolution", "conv", "x", "convolution_param { num_output: 4 kernel_size: 3 }")
    + layer("ReLU", "relu", "conv", tops="conv")
    + layer("Pooling", "pool", "conv", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }")
    + layer("InnerProduct", "dense", "pool", "inner_product_param { num_output: 5 }")
)

FORKS = (
    source("x", 1, 4, 9, 9)
    + layer("Convolution", "a/größe", "x", "convolution_param { num_output: 4 kernel_size: 3 }")
    + layer("BatchNorm", "a/bn", "a/größe", "batch_norm_param { eps: 0.001 }", "a/größe")
    + layer("Scale", "a/scale", "a/größe", "scale_param { bias_term: true }", "a/größe")
    + layer("Pooling", "pool", "a/größe", "pooling_param { kernel_size: 2 stride: 2 pad: 1 }")
    + layer("Slice", "slice", "pool", "slice_param { slice_point: 1 }", "left right")
    + layer("Permute", "last", "right", "permute_param { order: [0, 2, 3] }")
    + layer("Reshape", "rows", "last", "reshape_param { shape { dim: [0, -1, 3] } }")
    + layer("LSTM", "lstm", "rows", "recurrent_param { num_output: 2 }")
    + layer("Interp", "zoom", "left", "interp_param { zoom_factor: 2 }")
    + layer("PriorBox", "priors", "zoom x", "prior_box_param { min_size: 3 aspect_ratio: 2 }")
)

_DENSE = 'param { name: "w" } param { lr_mult: 0 } inner_product_param { num_output: 2 }'
_DATA = "include { phase: %s } memory_data_param { batch_size: %d channels: 3 height: 1 width: 1 }"
TRAINING = (
    layer("MemoryData", "data", "", _DATA % ("TRAIN", 8), "x label")
    + layer("MemoryData", "data", "", _DATA % ("TEST", 4), "x label")
    + layer("InnerProduct", "one", "x", _DENSE)
    + layer("InnerProduct", "two", "x", _DENSE)
    + layer("ContrastiveLoss", "loss", "one two label")
    + layer("Accuracy", "accuracy", "one label", "exclude { phase: TRAIN }")
)

OLD = """
name: "old" input: "x" input_dim: [2, 1, 4, 4]
layers { name: "conv" type: CONVOLUTION bottom: "x" top: "conv"
  convolution_param { num_output: 1 kernel_size: 3 }
  blobs { num: 1 channels: 1 height: 3 width: 3 data: [1, 2, 3, 4, 5, 6, 7, 8, 9] }
  blobs { num: 1 channels: 1 height: 1 width: 1 } }
layers { name: "fc" type: INNER_PRODUCT bottom: "conv" top: "fc"
  inner_product_param { num_output: 3 }
  blobs { num: 1 channels: 1 height: 3 width: 4 } blobs { num: 1 channels: 1 height: 1 width: 3 } }
"""
