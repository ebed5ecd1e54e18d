"""The names of ncnn's numbered settings, and of the numbered choices among their values."""

from __future__ import annotations

from exporter.ir.attrs import Attr

_WINDOW = (
    "num_output kernel_w dilation_w stride_w pad_left bias_term weight_data_size group "
    "int8_scale_term activation_type activation_params kernel_h dilation_h stride_h pad_top "
    "pad_right pad_bottom pad_behind"
)
_DEPTH = "21=kernel_d dilation_d stride_d pad_front"
_ACTIVATION = "activation_type activation_params"
_DETECTION = "num_class num_box confidence_threshold nms_threshold biases mask anchors_scale"

_KEYS = {
    "Convolution ConvolutionDepthWise Convolution1D ConvolutionDepthWise1D Convolution3D "
    "ConvolutionDepthWise3D DeformableConv2D Unfold": f"{_WINDOW} pad_value dynamic_weight "
    f"{_DEPTH}",
    "Deconvolution DeconvolutionDepthWise Deconvolution1D DeconvolutionDepthWise1D Fold": (
        f"{_WINDOW} output_pad_right output_pad_bottom output_w output_h 28=dynamic_weight"
    ),
    "Deconvolution3D DeconvolutionDepthWise3D": (
        f"{_WINDOW} output_pad_right output_pad_bottom output_pad_behind {_DEPTH} "
        "output_w output_h output_d"
    ),
    "Pooling Pooling1D Pooling3D": "pooling_type kernel_w stride_w pad_left global_pooling "
    "pad_mode avgpool_count_include_pad adaptive_pooling out_w 11=kernel_h stride_h pad_top "
    "pad_right pad_bottom pad_behind 18=out_h 21=kernel_d stride_d pad_front 28=out_d",
    "ArgMax": "out_max_val topk",
    "BatchNorm InstanceNorm": "channels eps affine",
    "Bias": "bias_data_size",
    "BinaryOp": "op_type with_scalar b",
    "Cast": "type_from type_to",
    "CELU ELU HardSigmoid HardSwish": "alpha beta",
    "Clip": "min max",
    "Concat CumulativeSum GLU Softmax": "axis fixbug0",
    "CopyTo": "woffset hoffset coffset 9=starts 11=axes 13=doffset",
    "Crop": "woffset hoffset coffset outw outh outc woffset2 hoffset2 coffset2 starts ends axes "
    "13=doffset outd doffset2 19=starts_expr ends_expr axes_expr",
    "Dequantize Quantize": "scale_data_size bias_data_size",
    "DetectionOutput": "num_class nms_threshold nms_top_k keep_top_k confidence_threshold",
    "Diag": "diagonal",
    "Dropout": "scale",
    "Einsum": "equation",
    "Eltwise": "op_type coeffs",
    "Embed": "num_output input_dim bias_term weight_data_size 18=int8_scale_term",
    "Exp Log": "base scale shift",
    "ExpandDims": "expand_w expand_h expand_c axes 11=expand_d",
    "Flip": "axes",
    "GELU": "fast_gelu",
    "Gemm": "alpha beta transA transB constantA constantB constantC constantM constantN constantK "
    "constant_broadcast_type_C output_N1M output_elempack output_elemtype output_transpose "
    "18=int8_scale_term",
    "GridSample": "sample_type padding_mode align_corner permute_fusion",
    "GroupNorm": "group channels eps affine",
    "GRU LSTM RNN": "num_output weight_data_size direction hidden_size 8=int8_scale_term",
    "InnerProduct": f"num_output bias_term weight_data_size 8=int8_scale_term {_ACTIVATION}",
    "Input MemoryData": "w h c 11=d 21=load_type",
    "Interp": "resize_type height_scale width_scale output_height output_width dynamic_target_size "
    "align_corner 9=size_expr",
    "InverseSpectrogram": "n_fft returns hoplen winlen window_type center 7=normalized",
    "LayerNorm RMSNorm": "affine_size eps affine",
    "LRN": "region_type local_size alpha beta bias",
    "MatMul": "transB",
    "MultiHeadAttention SDPA": "embed_dim num_heads weight_data_size kdim vdim attn_mask scale "
    "kv_cache 18=int8_scale_term",
    "MVN": "normalize_variance across_channels eps",
    "Normalize": "across_spatial channel_shared eps scale_data_size across_channel 9=eps_mode",
    "Packing": "out_elempack use_padding",
    "Padding": "top bottom left right type value per_channel_pad_data_size front behind",
    "Permute": "order_type",
    "PixelShuffle": "upscale_factor mode",
    "Power": "power scale shift",
    "PReLU": "num_slope",
    "PriorBox": "min_sizes max_sizes aspect_ratios variance0 variance1 variance2 variance3 flip "
    "clip image_width image_height step_width step_height offset",
    "Proposal": "feat_stride base_size pre_nms_topN after_nms_topN nms_thresh min_size",
    "PSROIPooling": "pooled_width pooled_height spatial_scale output_dim",
    "Reduction": "operation reduce_all coeff axes keepdims fixbug0",
    "ReLU": "slope",
    "Reorg": "stride mode",
    "Requantize": f"scale_in_data_size scale_out_data_size bias_data_size {_ACTIVATION}",
    "Reshape": "w h c permute 6=shape_expr 11=d input_batch_axis output_batch_axis",
    "ROIAlign ROIPooling": "pooled_width pooled_height spatial_scale sampling_ratio aligned",
    "RotaryEmbed": "interleaved",
    "Scale": "scale_data_size bias_term",
    "SELU": "alpha lambda",
    "Shrink": "bias lambd",
    "ShuffleChannel": "group reverse",
    "Slice": "slices axis indices",
    "Spectrogram": "n_fft power hoplen winlen window_type center pad_type normalized onesided",
    "Squeeze": "squeeze_w squeeze_h squeeze_c axes 11=squeeze_d",
    "StatisticsPooling": "include_stddev",
    "Threshold": "threshold",
    "Tile": "axis tiles repeats",
    "UnaryOp": "op_type",
    "YoloDetectionOutput Yolov3DetectionOutput": _DETECTION,
}
"""Names in the order of their keys, which start at 0. `11=name` skips ahead."""

_CHOICES = {
    "BinaryOp.op_type": "ADD SUB MUL DIV MAX MIN POW RSUB RDIV RPOW ATAN2 RATAN2 FMOD RFMOD "
    "LOGADDEXP FLOOR_DIVIDE RFLOOR_DIVIDE REMAINDER RREMAINDER",
    "UnaryOp.op_type": "ABS NEG FLOOR CEIL SQUARE SQRT RSQRT EXP LOG SIN COS TAN ASIN ACOS ATAN "
    "RECIPROCAL TANH LOG10 ROUND TRUNC SIGN EXPM1 SINH ASINH COSH ACOSH ATANH LOG1P",
    "Eltwise.op_type": "PROD SUM MAX",
    "operation": "SUM ASUM SUMSQ MEAN MAX MIN PROD L1 L2 LogSum LogSumExp",
    "activation_type": "None ReLU LeakyReLU Clip Sigmoid Mish HardSwish",
    "pooling_type": "MAX AVG",
    "resize_type": "None Nearest Bilinear Bicubic",
}


def _numbered(names: str) -> dict[int, str]:
    found, key = {30: "shape_hints", 31: "featmask"}, -1
    for each in names.split():
        number, _, name = each.rpartition("=")
        key = int(number) if number else key + 1
        found[key] = name
    return found


_NAMES = {type: _numbered(names) for types, names in _KEYS.items() for type in types.split()}
_COMMON = _numbered("")


def named(type: str, key: int, value: Attr) -> tuple[str, Attr]:
    """Return a setting as people read it."""
    name = _NAMES.get(type, _COMMON).get(key, f"param_{key}")
    choices = _CHOICES.get(f"{type}.{name}", _CHOICES.get(name, "")).split()
    return name, choices[value] if isinstance(value, int) and 0 <= value < len(choices) else value
