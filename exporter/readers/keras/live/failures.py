"""What an error from a layer's `call` means."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from exporter.errors import UnsupportedVersionError

_NEEDS_VALUES = re.compile(
    r"^(OperatorNotAllowedInGraph|Concretization|Tracer|NonConcrete|DataDependent|GuardOnData)"
    r"|no attribute '?(numpy|item|tolist)\b|[sS]ymbolic (tf\.)?[tT]ensor|not 'SymbolicTensor'"
    r"|meta tensor|traced array|[aA]bstract tracer|concrete value|must be concrete"
)
_IN_PLACE_OF_CAUSE = re.compile("Could not automatically infer|no attribute '_error_repr'")
"""The second is how an older Keras fails to add its advice to one of JAX's errors."""
_AFTER_STACK = re.compile(r"in user code:.*\n\n +(\w+): (.*)", re.DOTALL)


class ModelError(Exception):
    """The model's code, or Keras on its behalf, raised an error. Ours are never wrapped so."""

    def __init__(self, error: Exception) -> None:
        super().__init__(_described(error))
        self.needs_values = needs_values(error)


@contextmanager
def model_code() -> Iterator[None]:
    """Raise `ModelError` for whatever the model raises. Keep our own code out of the block."""
    try:
        yield
    except UnsupportedVersionError:  # From one of our hooks.
        raise
    except Exception as error:
        raise ModelError(error) from error


def needs_values(error: Exception) -> bool:
    """Tell whether the code failed only because its tensors have shapes and no values."""
    return bool(_NEEDS_VALUES.search(_described(error)))


def _described(error: Exception) -> str:
    """Return the cause alone: Keras 3 sets it in bold amid advice, and AutoGraph after a stack."""
    if _IN_PLACE_OF_CAUSE.search(str(error)) and isinstance(error.__context__, Exception):
        return _described(error.__context__)
    text = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0]
    text = text.partition("Call arguments received by")[0]
    found = _AFTER_STACK.search(text)
    kind, cause = found.groups() if found else (type(error).__name__, text)
    return f"{kind}: {' '.join(cause.split())[:400].rstrip('.')}."
