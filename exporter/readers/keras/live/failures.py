"""What an error from a layer's `call` means."""

from __future__ import annotations

import re

_NEEDS_VALUES = re.compile(
    r"^(OperatorNotAllowedInGraph|Concretization|Tracer|NonConcrete|DataDependent|GuardOnData)"
    r"|no attribute '?(numpy|item|tolist)\b|[sS]ymbolic (tf\.)?[tT]ensor|not 'SymbolicTensor'"
    r"|meta tensor|traced array|[aA]bstract tracer|concrete value|must be concrete"
)


def gist(error: Exception) -> str:
    """Return the cause from an error that Keras has wrapped, in bold, in advice of its own."""
    text = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0]
    return " ".join(text.split())[:400].rstrip(".") + "."


def needs_values(error: Exception) -> bool:
    """Tell whether the code failed only because its tensors have shapes and no values."""
    return bool(_NEEDS_VALUES.search(f"{type(error).__name__}: {gist(error)}"))
