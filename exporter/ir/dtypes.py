"""What the name of a dtype tells.

A dtype is spelled as NumPy does (`float32`, `bool`), plus `bfloat16` and `string`. Any other keeps
its framework's name in lower case, or is `unknown(N)` for an unknown code N.
"""

from __future__ import annotations

import math
import re
import struct

ACCUMULATED = ("int32", "qint32", "uint32")
"""The dtypes of a product of quantised tensors, and so of its bias."""

LARGEST_HALF = 65504.0

_BITS = re.compile(r"(?:q?u?int|b?float|nf|complex)(\d{1,3})(?!\d)\w*")


def element_bits(dtype: str | None) -> int:
    """Return the width of one stored element, or 0 if that is not known."""
    if width := _BITS.fullmatch(dtype or ""):
        return int(width[1]) * (2 if "_x2" in width[0] else 1)
    return 8 if dtype == "bool" else 0


def is_quantised(dtype: str | None) -> bool:
    """Tell a dtype that holds real numbers only with a scale: a narrow integer, or a tiny float."""
    width = _BITS.fullmatch(dtype or "")
    return width is not None and int(width[1]) <= (16 if "int" in width[0] else 8)


def rounded_to(dtype: str | None, number: float) -> float:
    """Return a number as half or single precision holds it. Any other dtype leaves it alone."""
    code = {"float16": "e", "float32": "f"}.get(dtype or "", "d")
    try:
        return float(struct.unpack(f"<{code}", struct.pack(f"<{code}", number))[0])
    except (OverflowError, struct.error):
        return math.inf if number > 0 else -math.inf
