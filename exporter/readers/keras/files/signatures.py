"""What Keras's own classes call the arguments of `call`. A file stores most only by position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from exporter.readers.keras.arguments import by_name


def _table(rows: Mapping[str, str]) -> dict[str, list[str]]:
    return {op: names.split() for ops, names in rows.items() for op in ops.split()}


LAYERS = _table(
    {
        "RNN SimpleRNN GRU LSTM Bidirectional ConvLSTM1D ConvLSTM2D ConvLSTM3D": (
            "sequences initial_state mask training"
        ),
        "SimpleRNNCell": "sequence states",
        "GRUCell LSTMCell StackedRNNCells": "inputs states",
        "MultiHeadAttention GroupedQueryAttention": (
            "query value key query_mask value_mask key_mask attention_mask"
        ),
        "Attention AdditiveAttention GlobalAveragePooling1D Softmax Lambda": "inputs mask",
        "BatchNormalization TimeDistributed Pipeline": "inputs training mask",
        "CategoryEncoding": "inputs count_weights",
        "ReversibleEmbedding": "inputs reverse",
    }
)
OPERATIONS = _table(
    {
        "GetItem": "x key",
        "Concatenate Dstack Hstack Vstack ColumnStack": "xs",
        "Einsum": "*operands",
        "Meshgrid": "*x",
        "Where": "condition x1 x2",
        "Select": "condlist choicelist default",
        "Take TakeAlongAxis": "x indices",
        "Slice": "inputs start_indices",
        "SliceUpdate": "inputs start_indices updates",
        "Scatter": "indices values",
        "ScatterUpdate": "inputs indices updates",
        "SegmentSum SegmentMax SegmentMin SegmentProd": "data segment_ids",
        "SearchSorted": "sorted_sequence values",
        "Digitize": "x bins",
        "Pad": "x constant_values",
        "FullLike": "x fill_value",
        "Average": "x weights",
        "Quantile Percentile Nanquantile Nanpercentile": "x q",
        "Isclose": "x1 x2 rtol atol",
        "Arange": "start stop step",
        "Linspace Logspace Geomspace": "start stop",
        "CDist BitwiseAnd BitwiseOr BitwiseXor": "x y",
        "BitwiseLeftShift BitwiseRightShift LeftShift RightShift": "x y",
        "Solve SolveTriangular Lstsq": "a b",
        "Polar": "abs_ angle",
        "Conv DepthwiseConv ConvTranspose": "inputs kernel",
        "SeparableConv": "inputs depthwise_kernel pointwise_kernel",
        "DotProductAttention": "query key value bias mask scale",
        "BatchNorm": "x mean variance offset scale",
        "LayerNorm": "x gamma beta",
        "RMSNorm": "x scale",
        "InTopK": "targets predictions",
        "BinaryCrossentropy CategoricalCrossentropy SparseCategoricalCrossentropy": "target output",
        "CTCLoss": "target output target_length output_length",
        "CTCDecode": "inputs sequence_lengths",
        "AffineTransform": "images transform",
        "PerspectiveTransform": "images start_points end_points",
        "ScaleAndTranslate": "images output_shape scale translation",
        "MapCoordinates": "inputs coordinates",
        "SSIM": "image1 image2",
    }
)


def name_arguments(
    signature: Sequence[str], stem: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a call's arguments by name, in the signature's order. Without one, number a stem."""
    count = len(args)
    if signature and signature[0].startswith("*"):
        rest = signature[0][1:]
        names = [rest] if count == 1 else [f"{rest}_{index}" for index in range(count)]
    elif count <= len(signature):
        names = list(signature[:count])
    else:
        names = [stem] if count == 1 else [f"{stem}{index + 1}" for index in range(count)]
    given = by_name(names, args, kwargs)
    return {name: given[name] for name in (*names, *signature) if name in given} | given
