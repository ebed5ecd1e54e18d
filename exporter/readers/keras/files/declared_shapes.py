"""The shapes and dtypes that a file records, which are what Keras declared and can be wrong."""

from __future__ import annotations

import re
from collections.abc import Sequence

from exporter.ir import Value
from exporter.readers.keras.files.config import Layer, Reference
from exporter.readers.keras.files.dtypes import casts, is_misdeclared

_SQUARE_SCORES = re.compile(r"MultiHeadAttention|Group(ed)?QueryAttention")
"""Keras may declare the scores of these as if there were as many keys as queries."""


class Records:
    """Believes the file, but from a misdeclared value on only once it agrees with our rules."""

    def __init__(self) -> None:
        self._doubted_shapes: set[Value] = set()
        self._doubted_dtypes: set[Value] = set()

    def doubt(self, layer: Layer, operands: Sequence[Value], results: Sequence[Value]) -> None:
        """Note which results of a call have records that are not to be believed."""
        if not self._doubted_shapes.isdisjoint(operands):
            self._doubted_shapes.update(results)
        elif _SQUARE_SCORES.fullmatch(layer.op) and not layer.is_custom:
            self._doubted_shapes.update(results[1:])
        inherits = not self._doubted_dtypes.isdisjoint(operands) and not casts(layer)
        dtypes = [each.dtype for each in operands]
        if inherits or is_misdeclared(layer, dtypes):
            self._doubted_dtypes.update(results)
        if inherits and not any(dtypes):
            for each in results:
                each.dtype = None

    def pass_on(self, source: Value, target: Value) -> None:
        """Doubt a value as much as the one that it is made from."""
        for doubted in (self._doubted_shapes, self._doubted_dtypes):
            if source in doubted:
                doubted.add(target)

    def learn_input(self, value: Value, layer: Layer) -> None:
        """Give a layer's only operand, if nothing is known of it, the shape it was built for."""
        if value.shape is None and value not in self._doubted_shapes:
            value.shape = layer.built_for

    def learn(self, values: Sequence[Value], uses: Sequence[Reference]) -> None:
        """Take over what is recorded of a call's outputs, keeping sizes that it leaves open."""
        for use in uses:
            value = values[use.port]
            if use.dtype and (value not in self._doubted_dtypes or use.dtype == value.dtype):
                value.dtype = use.dtype
                self._doubted_dtypes.discard(value)
            if use.shape is None or (value in self._doubted_shapes and use.shape != value.shape):
                continue
            self._doubted_shapes.discard(value)
            known = value.shape if value.shape and len(value.shape) == len(use.shape) else use.shape
            pairs = zip(known, use.shape, strict=True)
            value.shape = tuple(own if size is None else size for own, size in pairs)
