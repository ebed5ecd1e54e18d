"""What each of TFLite's operators is. Files state their shapes, so few settings are needed."""

from __future__ import annotations

from exporter import ops
from exporter.ir import Category, Shape
from exporter.ir.dtypes import element_bits
from exporter.ops import Op, OpKind, attr, operand, reshaped

_LSTM = (*range(1, 9), 16)
"""The operands that are matrices: four for the input, four for the state, and a projection."""


def _dense_shape(op: Op) -> list[Shape]:
    """Unless it is told to keep the data's axes, the op folds them all into rows."""
    features, width = op.shape(1)
    is_kept = op.flag(attr("keep_num_dims", False))
    return [(*(op.shape(0) if is_kept else reshaped(op.shape(0), [-1, width]))[:-1], features)]


def _precision(op: Op) -> str | None:
    """Tell a hybrid kernel, which quantises its floats to multiply them with 8-bit weights."""
    is_hybrid = op.tensor(0).dtype == "float32" and any(
        op.tensor(x).dtype == "int8" for x in op.given()[1:3]
    )
    return "int8" if is_hybrid else None


def _fully_connected(op: Op) -> OpKind:
    """Count nothing for the zeros that a sparse weight leaves out."""
    size = op.value(1).producer.attrs.get("stored_bytes")
    if isinstance(size, int) and (bits := element_bits(op.value(1).dtype)):
        return ops.Product(f"out0[:-1] * {8 * size // bits}", shapes=_dense_shape, keeps_axes=False)
    return ops.MatMul(shapes=_dense_shape, keeps_axes=False, precision=_precision)


def _stablehlo_convolution(op: Op) -> OpKind:
    if set(op.wholes(attr("lhs_dilation", ()))) - {1}:
        return ops.Uncounted(category=Category.CONVOLUTION)
    filters = op.whole(attr("kernel_output_feature_dimension"))
    return ops.Product(f"out0 * in1 // in1[{filters}]", category=Category.CONVOLUTION)


def _convolution(kernel: str, data: int = 0, transposed: bool = False) -> OpKind:
    """Where the data is not first, the output's shape is."""
    return ops.Convolution(
        kernel=kernel,
        channel_axis=-1,
        data=data,
        transposed=transposed,
        settings=[0] if data else [],
        precision=_precision,
    )


def _blocks(inverse: bool) -> OpKind:
    return ops.DepthToSpace(operand(1), inverse, True, operand(2), channel_axis=-1)


TABLE = ops.OpTable(
    {
        "FULLY_CONNECTED": _fully_connected,
        "BATCH_MATMUL": ops.MatMul(transposes_left=attr("adj_x", False), precision=_precision),
        "STABLEHLO_DOT_GENERAL": ops.Contraction(attr("lhs_contracting_dimensions")),
        "CONV_2D": _convolution("O*I"),
        "DEPTHWISE_CONV_2D": _convolution("I*O"),
        "CONV_3D": _convolution("*IO"),
        "TRANSPOSE_CONV": _convolution("O*I", data=2, transposed=True),
        "CONV_3D_TRANSPOSE": _convolution("*OI", data=2, transposed=True),
        "STABLEHLO_CONVOLUTION": _stablehlo_convolution,
        "RNN UNIDIRECTIONAL_SEQUENCE_RNN SVDF": ops.Recurrent(
            (1, 2), settings=[4], precision=_precision
        ),
        "BIDIRECTIONAL_SEQUENCE_RNN": ops.Recurrent(
            (1, 2, 5, 6, 10, 11), settings=[4, 8], precision=_precision
        ),
        # The basic kernel has five operands, and all its matrices in one.
        "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": ops.Recurrent(
            lambda op: (2,) if len(op.node.inputs) == 5 else _LSTM,
            settings=[18, 19],
            precision=_precision,
        ),
        "BIDIRECTIONAL_SEQUENCE_LSTM": ops.Recurrent(
            (*_LSTM, *(index + 17 for index in _LSTM), *range(40, 48)),
            settings=range(35, 39),
            precision=_precision,
        ),
        "RFFT2D LSH_PROJECTION": ops.Uncounted(),
        "EMBEDDING_LOOKUP EMBEDDING_LOOKUP_SPARSE": ops.Embedding(),
        "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION": ops.Normalization(),
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": ops.Pooling(channel_axis=-1),
        """RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU PRELU ELU GELU HARD_SWISH LOGISTIC TANH
        SOFTMAX LOG_SOFTMAX STABLEHLO_LOGISTIC STABLEHLO_TANH""": ops.Activation(),
        "QUANTIZE DEQUANTIZE FAKE_QUANT": ops.Quantization(category=Category.MOVEMENT),
        "ADD STABLEHLO_ADD": ops.Elementwise("add"),
        "SUB STABLEHLO_SUBTRACT": ops.Elementwise("subtract"),
        "LOGICAL_AND": ops.Comparison("and"),
        "LESS LESS_EQUAL GREATER GREATER_EQUAL": ops.Comparison(lambda op: op.node.op.lower()),
        "EQUAL NOT_EQUAL LOGICAL_OR LOGICAL_NOT STABLEHLO_COMPARE": ops.Comparison(settings=[0, 1]),
        """ABS ADD_N ATAN2 BITWISE_XOR BUCKETIZE CEIL COMPLEX_ABS COS DIV EXP FLOOR FLOOR_DIV
        FLOOR_MOD IMAG LOG MAXIMUM MINIMUM MUL NEG POW REAL RIGHT_SHIFT ROUND RSQRT SELECT SELECT_V2
        SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE ZEROS_LIKE STABLEHLO_ABS STABLEHLO_AND
        STABLEHLO_CBRT STABLEHLO_CLAMP STABLEHLO_COSINE STABLEHLO_DIVIDE STABLEHLO_EXPONENTIAL
        STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY
        STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT
        STABLEHLO_SELECT STABLEHLO_SHIFT_LEFT""": ops.Elementwise(),
        """SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL ARG_MAX ARG_MIN CUMSUM
        STABLEHLO_REDUCE""": ops.Reduction(),
        "TOPK_V2": ops.TopK(operand(1), -1),
        "RESHAPE SQUEEZE EXPAND_DIMS STABLEHLO_RESHAPE": ops.View(),
        "TRANSPOSE STABLEHLO_TRANSPOSE SPACE_TO_DEPTH DEPTH_TO_SPACE": ops.Rearrangement(),
        "DENSIFY": ops.Identity(),
        "CAST STABLEHLO_CONVERT": ops.Cast(),
        "CONCATENATION": ops.Concat(attr("axis", 0)),
        "STABLEHLO_CONCATENATE": ops.Concat(attr("dimension")),
        "PACK": ops.Stack(attr("axis", 0)),
        "UNPACK": ops.Unstack(attr("axis", 0)),
        "SPLIT": ops.Split(operand(0), data=1),
        "SPLIT_V": ops.Split(operand(2), operand(1)),
        "SLICE": ops.Slice(operand(1), lengths=operand(2)),
        "STRIDED_SLICE": ops.StridedSlice(operand(1), operand(2), operand(3)),
        "GATHER": ops.Gather(attr("axis", 0), batch_axes=attr("batch_dims", 0)),
        "GATHER_ND": ops.GatherND(),
        "TILE": ops.Tile(operand(1)),
        "BROADCAST_TO": ops.Expand(operand(1)),
        "PAD PADV2 MIRROR_PAD": ops.Pad(operand(1), paired=True, settings=[2]),
        "ONE_HOT": ops.OneHot(operand(1), attr("axis", -1)),
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": ops.Resize(operand(1), channel_axis=-1),
        "SPACE_TO_BATCH_ND": _blocks(inverse=True),
        "BATCH_TO_SPACE_ND": _blocks(inverse=False),
        """REVERSE_V2 REVERSE_SEQUENCE MATRIX_SET_DIAG DYNAMIC_UPDATE_SLICE STABLEHLO_SCATTER
        STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_SORT""": ops.SameShape(category=Category.MOVEMENT),
        """SCATTER_ND SPARSE_TO_DENSE DILATE CONCAT_EMBEDDINGS STABLEHLO_BROADCAST_IN_DIM
        STABLEHLO_SLICE STABLEHLO_DYNAMIC_SLICE STABLEHLO_PAD STABLEHLO_GATHER""": ops.Movement(),
        "SHAPE": ops.ShapeOf(),
        "RANK BROADCAST_ARGS": ops.Other(category=Category.SHAPE),
        "BITCAST MATRIX_DIAG MULTINOMIAL HASHTABLE_FIND": ops.Other(keeps_axes=True),
        """FILL RANGE STABLEHLO_IOTA RANDOM_UNIFORM RANDOM_STANDARD_NORMAL
        STABLEHLO_RNG_BIT_GENERATOR WHERE UNIQUE SKIP_GRAM SEGMENT_SUM UNSORTED_SEGMENT_SUM
        UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN NON_MAX_SUPPRESSION_V4
        NON_MAX_SUPPRESSION_V5 REDUCE_WINDOW STABLEHLO_REDUCE_WINDOW HASHTABLE HASHTABLE_LOOKUP
        HASHTABLE_IMPORT HASHTABLE_SIZE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE""": ops.Other(),
        "IF STABLEHLO_CASE": ops.Branch(),
        "WHILE STABLEHLO_WHILE": ops.Loop(),
        "CALL": ops.Call(),
        "CALL_ONCE STABLEHLO_COMPOSITE": ops.Loop(trips=lambda _: "1"),
        # The custom operators of the object detection API and of MediaPipe.
        "TFLite_Detection_PostProcess": ops.Other(settings=[2]),
        "Convolution2DTransposeBias": _convolution("O*I", transposed=True),
        "MaxPoolingWithArgmax2D MaxUnpooling2D": ops.Pooling(channel_axis=-1),
    }
)

INPUT_NAMES = {
    **dict.fromkeys(("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D"), ("input", "filter", "bias")),
    **dict.fromkeys(
        ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"), ("output_shape", "filter", "input", "bias")
    ),
    "FULLY_CONNECTED": ("input", "weights", "bias"),
    "EMBEDDING_LOOKUP": ("ids", "table"),
    "PRELU": ("input", "alpha"),
}
