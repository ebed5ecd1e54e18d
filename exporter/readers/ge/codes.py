"""GE's numbers and names for dtypes and formats."""

from __future__ import annotations

_COMMON = """string dual_sub_int8 dual_sub_uint8 complex64 complex128 qint8 qint16 qint32 quint8
    quint16 resource string_ref dual variant bfloat16"""
_LATEST = "int4 uint1 int2 uint2 complex32"
_DESCRIPTOR_DTYPES = f"""undefined float32 float16 int8 uint8 int16 uint16 int32 int64 uint32 uint64
    bool float64 {_COMMON} {_LATEST}"""
_ATTR_DTYPES = f"""float32 float16 int8 int32 uint8 unknown(5) int16 uint16 uint32 int64 uint64
    float64 bool {_COMMON} undefined {_LATEST}"""
_FORMATS = """NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0
    FRACTAL_DECONV_TRANSPOSE FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN
    FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN NC1KHKWHWC0 BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS
    HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE HASHTABLE_LOOKUP_OUTPUT HASHTABLE_LOOKUP_HITS
    C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0 FRACTAL_Z_3D CN NC DHWNC
    FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS FRACTAL_ZN_RNN
    NYUV NYUV_A NCL"""

PLAIN_FORMATS = ("NCHW", "NHWC", "HWCN", "CHWN", "NCDHW", "NDHWC", "DHWCN", "DHWNC")
"""Those that only order a framework's axes. The device's own also split and pad them."""

_BY_DESCRIPTOR_CODE = dict(enumerate(_DESCRIPTOR_DTYPES.split()))
_BY_ATTR_CODE = dict(enumerate(_ATTR_DTYPES.split()))
_BY_FORMAT_CODE = dict(enumerate(_FORMATS.split()))
_RESPELLED = {"float": "float32", "double": "float64", "bf16": "bfloat16"}


def descriptor_dtype(code: int) -> str | None:
    """Return the dtype in a tensor's descriptor."""
    return _BY_DESCRIPTOR_CODE.get(code, f"unknown({code})") if code else None


def attr_dtype(code: int) -> str:
    """Return the dtype in an attribute, which GE numbers differently."""
    return _BY_ATTR_CODE.get(code, f"unknown({code})")


def named_dtype(name: str) -> str | None:
    """Return the dtype that a text dump calls `DT_FLOAT`."""
    dtype = name.removeprefix("DT_").lower()
    return None if dtype in ("", "undefined") else _RESPELLED.get(dtype, dtype)


def format_name(code: int) -> str:
    """Return the name of a format, such as `NC1HWC0`."""
    return _BY_FORMAT_CODE.get(code, f"unknown({code})")
