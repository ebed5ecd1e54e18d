"""What it takes to run a model of any framework: its inputs, and a record of its values."""

CONVERTED = ("onnx", "tflite")
"""The formats that a converter writes and a runtime runs."""
