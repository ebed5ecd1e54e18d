"""The weights that ncnn's layers load from the `.bin`, whose sizes the settings give."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from exporter.ir import Shape
from exporter.ir.attrs import Attr
from exporter.readers.toolkit.layers import Weight, statistics

_Get = Callable[..., int]
_IN_BLOCKS = {4: "int4", 6: "int6", 8: "int8"}
_GATES = {"RNN": (1, 1), "GRU": (3, 4), "LSTM": (4, 4)}
"""How many matrices, and how many biases."""


def weights_of(type: str, settings: Mapping[str, Attr]) -> list[Weight]:
    """Return a layer's weights. Their shapes have the outermost axis first."""

    def get(name: str, default: int = 0) -> int:
        value = settings.get(name, default)
        return value if isinstance(value, int) else 0

    if get("dynamic_weight"):
        return []
    matrices, vectors = _matrices(type, get), _vectors(type, get)
    dtype = weight_dtype(get("int8_scale_term"))
    weights = [Weight(name, _checked(shape), dtype) for name, shape in matrices.items()]
    weights += [Weight(name, _checked(shape)) for name, shape in vectors.items() if min(shape) > 0]
    if type == "BatchNorm":
        weights += statistics("mean", "variance", shape=_checked((get("channels"),)))
    if type == "MemoryData":
        weights.append(Weight("data", stated_shape(settings) or (1,)))
    return weights


def weight_dtype(term: int) -> str | None:
    """Return the dtype of a layer's matrices. From 400, the hundreds are bits in blocks."""
    return "float32" if not term else "int8" if term < 200 else _IN_BLOCKS.get(term // 100)


def stated_shape(settings: Mapping[str, Attr]) -> Shape:
    """Return the shape in the settings `w`, `h`, `d` and `c`, of which the last may be left out."""
    named = {"d": "cdhw", "c": "chw", "h": "hw"}
    axes = next((axes for last, axes in named.items() if settings.get(last)), "w")
    sizes = [settings.get(axis) for axis in axes]
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in sizes)
    return shape if any(sizes) else None


def _checked(shape: tuple[int, ...]) -> Shape:
    return tuple(size if 0 < size < 1 << 62 else None for size in shape)


def _matrices(type: str, get: _Get) -> dict[str, tuple[int, ...]]:
    def rest(*sizes: int) -> int:
        return get("weight_data_size") // (math.prod(sizes) or 1 << 62)

    outputs = get("num_output")
    if type.startswith(("Convolution", "Deconvolution", "DeformableConv")):
        axes = {"1D": "w", "3D": "dhw"}.get(type[-2:], "hw")
        kernel = [get(f"kernel_{axis}", get("kernel_w")) for axis in axes]
        groups = get("group", 1) or 1
        filters = (
            (groups, outputs // groups) if type.startswith("DeconvolutionDepth") else (outputs,)
        )
        return {"weight": (*filters, rest(outputs, *kernel), *kernel)}
    match type:
        case "InnerProduct":
            return {"weight": (outputs, rest(outputs))}
        case "Embed":
            return {"weight": (get("input_dim"), outputs)}
        case "Gemm":
            m, n, k = (get(f"constant{axis}") for axis in "MNK")
            both = {
                "A": (k, m) if get("transA") else (m, k),
                "B": (n, k) if get("transB") else (k, n),
            }
            return {name: shape for name, shape in both.items() if get(f"constant{name}")}
        case "MultiHeadAttention":
            width = get("embed_dim")
            inputs = {"q": rest(width), "k": get("kdim", width), "v": get("vdim", width)}
            found: dict[str, tuple[int, ...]] = {
                f"{x}_weight": (width, size) for x, size in inputs.items()
            }
            return found | {"out_weight": (rest(width), width)}
        case "RNN" | "GRU" | "LSTM":
            sides, hidden = 1 + (get("direction") == 2), get("hidden_size", outputs)
            rows = _GATES[type][0] * hidden
            found = {
                "weight_xc": (sides, rows, rest(sides, rows)),
                "weight_hc": (sides, rows, outputs),
            }
            return found | ({"weight_hr": (sides, outputs, hidden)} if hidden != outputs else {})
    return {}


def _vectors(type: str, get: _Get) -> dict[str, tuple[int, ...]]:
    """Return the weights that are never quantised. One of size 0 is absent."""
    match type:
        case "BatchNorm" | "InstanceNorm" | "GroupNorm" | "LayerNorm" | "RMSNorm":
            size = get("channels", get("affine_size")) if get("affine", 1) else 0
            return dict.fromkeys(["gamma"] if type == "RMSNorm" else ["gamma", "beta"], (size,))
        case "Scale" | "Normalize":
            size = get("scale_data_size")
            return {"scale": (size,), "bias": (size if get("bias_term") else 0,)}
        case "PReLU":
            return {"slope": (get("num_slope"),)}
        case "Bias" | "Dequantize" | "Requantize":
            return {"bias": (get("bias_data_size"),)}
        case "Gemm":
            m, n = get("constantM"), get("constantN")
            shapes = [(1,), (m,), (m, 1), (m, n), (n,)]
            form = get("constant_broadcast_type_C")
            return {"C": shapes[form]} if get("constantC") and form in range(len(shapes)) else {}
        case "MultiHeadAttention":
            matrices = _matrices(type, get).items()
            return {name.replace("weight", "bias"): shape[:1] for name, shape in matrices}
        case "RNN" | "GRU" | "LSTM":
            hidden = get("hidden_size", get("num_output"))
            return {"bias": (1 + (get("direction") == 2), _GATES[type][1], hidden)}
    return {"bias": (get("num_output") if get("bias_term") else 0,)}
