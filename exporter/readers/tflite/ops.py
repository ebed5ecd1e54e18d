"""What each operator is: its name, its category, its ports and the subgraphs that it runs."""

from __future__ import annotations

from typing import Any, NamedTuple

from flatbuffers.number_types import Int32Flags

from exporter.ir import BodyKind, Category
from exporter.readers.tflite.compat import tflite
from exporter.readers.tflite.vectors import Vectors, enum_names

_NAMES = {209: "STABLEHLO_CASE", **enum_names(tflite.BuiltinOperator)}  # Newer than the package.
_BUILTIN_CODE = 10
"""The offset of that field in the table of an `OperatorCode`."""

_OWN_CATEGORIES = {
    Category.MATMUL: "STABLEHLO_DOT_GENERAL",
    Category.CONVOLUTION: "STABLEHLO_CONVOLUTION",
    Category.RECURRENT: """UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM SVDF
        UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN""",
    Category.NORMALIZATION: "LOCAL_RESPONSE_NORMALIZATION",
    Category.ACTIVATION: "RELU_N1_TO_1 RELU_0_TO_1",
    Category.POOLING: "L2_POOL_2D",
    Category.ELEMENTWISE: "SQUARED_DIFFERENCE",
    Category.REDUCTION: "REDUCE_ANY REDUCE_ALL",
    Category.MOVEMENT: """QUANTIZE DEQUANTIZE DENSIFY CONCATENATION SPLIT_V GATHER_ND MIRROR_PAD
        SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND SPACE_TO_DEPTH DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE""",
    Category.CONTROL: "CALL CALL_ONCE STABLEHLO_WHILE STABLEHLO_CASE",
}
CATEGORIES = {op: category for category, ops in _OWN_CATEGORIES.items() for op in ops.split()}

INPUT_NAMES = {
    **dict.fromkeys(("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D"), ("input", "filter", "bias")),
    **dict.fromkeys(
        ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"), ("output_shape", "filter", "input", "bias")
    ),
    "FULLY_CONNECTED": ("input", "weights", "bias"),
    "EMBEDDING_LOOKUP": ("ids", "table"),
    "PRELU": ("input", "alpha"),
}


class Role(NamedTuple):
    """How an operator runs the subgraph that one of its options names."""

    kind: BodyKind
    first_operand: int | None = None
    """Where the subgraph's inputs start among the operands; `None` if the operator makes them."""
    label: str | None = None


LOOPS = ("WHILE", "STABLEHLO_WHILE")
ROLES = {
    "then_subgraph_index": Role(BodyKind.TRUE, 1),
    "else_subgraph_index": Role(BodyKind.FALSE, 1),
    "cond_subgraph_index": Role(BodyKind.CONDITION, 0),
    "body_subgraph_index": Role(BodyKind.BODY),
    "init_subgraph_index": Role(BodyKind.BODY, label="init"),
    "decomposition_subgraph_index": Role(BodyKind.BODY, 0, "decomposition"),
    "update_computation_subgraph_index": Role(BodyKind.BODY, label="update"),
    "comparator_subgraph_index": Role(BodyKind.BODY, label="comparator"),
}


def op_name(code: Any, vectors: Vectors) -> str:
    """Return the name in an `OperatorCode`. A code that we do not know shows by its number."""
    # The code is in either of two fields. The package's `BuiltinCode` ignores a small new one.
    number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE, 0, Int32Flags))
    custom = vectors.text(code.CustomCode()) if _NAMES.get(number) == "CUSTOM" else ""
    return custom or _NAMES.get(number, f"BUILTIN_{number}")
