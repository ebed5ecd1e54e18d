"""What it takes to run a model of any framework: its inputs, and a record of its values."""

CONVERTED = ("onnx", "tflite", "openvino")
"""The formats that a converter writes and a runtime runs."""

UNOPTIMISED = "unoptimised"
"""The runtime that runs each op of a file as it is written."""

DUMP = "npz"
"""The format of tensors that were saved on some device."""
