"""TensorFlow's dtypes in the graph's spelling, for its reader and for TensorBoard's writer."""

_NUMPY_SPELLINGS = {"half": "float16", "float": "float32", "double": "float64"}


def dtype_name(enum_name: str) -> str:
    """Return `float32` for `DT_FLOAT`, and `float32_ref` for `DT_FLOAT_REF`."""
    base = enum_name.removeprefix("DT_").removesuffix("_REF").lower()
    return _NUMPY_SPELLINGS.get(base, base) + ("_ref" if enum_name.endswith("_REF") else "")
