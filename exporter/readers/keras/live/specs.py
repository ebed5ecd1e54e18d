"""What a call gives. Keras declares it without looking, and for some calls declares it wrongly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from exporter.ir import Shape, Value
from exporter.readers.keras.arguments import leaves
from exporter.readers.keras.compat import keras_of
from exporter.readers.keras.live.failures import ModelError
from exporter.readers.keras.live.layers import call_arguments_of, sizes_of
from exporter.readers.keras.live.tapes import Slot
from exporter.readers.keras.live.tracing import trace


class Result(NamedTuple):
    """One output of a call."""

    label: str
    dtype: str | None = None
    shape: Shape = None


def results_of(
    layer: Any, args: Any, kwargs: Any, operands: Sequence[Value], declared: Any
) -> list[Result]:
    """Return the declared outputs of a call or, where those are in doubt, the traced ones."""
    keras = keras_of(layer)
    results = [
        Result(key, keras.dtype_name(x.dtype), sizes_of(x))
        for key, x in leaves(declared)
        if keras.is_symbolic(x)
    ]
    if not (keras.guesses_outputs and isinstance(layer, keras.layers.Layer) and operands):
        return results
    has_scores = call_arguments_of(layer, args, kwargs).get("return_attention_scores") is True
    first = operands[0].dtype
    may_not_cast = not layer.weights and "float" not in str(first)
    if not (has_scores or may_not_cast or hasattr(layer, "output_mode")):
        return results
    traced = _traced(layer, args, kwargs) if first or has_scores else []
    if len(traced) != len(results):
        return [_without_guesses(each, has_scores and at > 0) for at, each in enumerate(results)]
    return [
        Result(own.label, slot.dtype, slot.shape if has_scores else _filled(slot.shape, own.shape))
        for own, slot in zip(results, traced, strict=True)
    ]


def _traced(layer: Any, args: Any, kwargs: Any) -> list[Slot]:
    try:
        return [slot for _, slot in trace(layer, args, kwargs).outputs]
    except ModelError:  # The layer needs real values, or the backend has no strings.
        return []


def _without_guesses(declared: Result, is_scores: bool) -> Result:
    """Drop what Keras says by default: a float dtype, and as many keys as there are queries."""
    if is_scores and declared.shape:
        return declared._replace(shape=(*declared.shape[:-1], None))
    return declared._replace(dtype=None) if "float" in str(declared.dtype) else declared


def _filled(traced: Shape, declared: Shape) -> Shape:
    """Return a traced shape, with the sizes that the backend cannot infer as they are declared."""
    if traced is None or declared is None or len(traced) != len(declared):
        return declared if traced is None else traced
    return tuple(own if size is None else size for size, own in zip(traced, declared, strict=True))
