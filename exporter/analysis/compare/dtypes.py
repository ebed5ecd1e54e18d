"""How finely a dtype rounds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from exporter.ir.dtypes import element_bits, is_quantised

_EPSILONS = {
    "float64": 2.0**-52,
    "complex128": 2.0**-52,
    "float32": 2.0**-23,
    "complex64": 2.0**-23,
    "float16": 2.0**-10,
    "bfloat16": 2.0**-7,
}


class Precision(NamedTuple):
    """A dtype, and the relative step between its numbers."""

    epsilon: float
    dtype: str

    @property
    def is_coarse(self) -> bool:
        """Tell half precision and quantisation, in which everything differs a little."""
        return self.epsilon > _EPSILONS["float32"]


def coarsest(dtypes: Iterable[str | None]) -> Precision:
    """Return the least precise of the dtypes that hold real numbers, or else `float32`."""
    found = []
    for dtype in filter(None, set(dtypes)):
        if is_quantised(dtype):
            found.append(Precision(2.0 ** (-7 if element_bits(dtype) <= 8 else -10), dtype))
        elif dtype in _EPSILONS:
            found.append(Precision(_EPSILONS[dtype], dtype))
    return max(found, default=Precision(_EPSILONS["float32"], "float32"))
