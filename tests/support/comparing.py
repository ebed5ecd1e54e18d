"""Small PyTorch models, their ONNX exports, and what onnxruntime makes of those."""

import itertools
import warnings
from types import SimpleNamespace

import numpy as np

from tests.support.needs import require

torch, onnxruntime = require("torch"), require("onnxruntime")
_numbers = itertools.count()


def module(forward, **members):
    """Return a module in evaluation mode, whose `forward` is this function of it."""
    made = type("Net", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(made, name, member)
    return made.eval()


def new_path(folder, suffix=".onnx"):
    return folder / f"{next(_numbers)}{suffix}"


def exported(model, folder, *inputs, dynamo=False, **options):
    path = new_path(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, inputs, path, dynamo=dynamo, verbose=False, **options)
    return path


def served(path, *inputs):
    """Return the first output of a session with the default settings."""
    session = onnxruntime.InferenceSession(str(path))
    feeds = {each.name: np.asarray(x) for each, x in zip(session.get_inputs(), inputs, strict=True)}
    return session.run(None, feeds)[0]


def quantised(path, calibration=None, **options):
    """Quantise statically if there is a batch to calibrate on, and else dynamically."""
    tools, copy = require("onnxruntime.quantization"), new_path(path.parent)
    options["weight_type"] = tools.QuantType.QUInt8
    if calibration is None:
        tools.quantize_dynamic(path, copy, **options)
        return copy
    name = onnxruntime.InferenceSession(str(path)).get_inputs()[0].name
    reader = SimpleNamespace(get_next=[None, {name: np.asarray(calibration)}].pop)
    tools.quantize_static(path, copy, reader, activation_type=tools.QuantType.QUInt8, **options)
    return copy


def relative_error(right, other):
    right, other = np.asarray(right, float), np.asarray(other, float)
    return np.linalg.norm(right - other) / np.linalg.norm(right)
