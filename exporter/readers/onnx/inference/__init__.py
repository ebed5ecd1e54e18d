"""Works out one op's outputs from its operands.

Going op by op, rather than handing ONNX the whole model, needs no copy of the model, follows
shape arithmetic at every opset, and lets a damaged op be kept away from ONNX's C++ code.
"""

from __future__ import annotations

from exporter.readers.onnx.facts import UNKNOWN, Fact
from exporter.readers.onnx.inference import library, runtime_ops, shapes, values
from exporter.readers.onnx.inference.op import Op

__all__ = ["Op", "infer"]

_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule raises when an op's operands or attributes are not what its type demands."""


def infer(op: Op) -> list[Fact] | None:
    """Return a fact for each output, or `None` for an op that is unknown or cannot be right."""
    try:
        facts = _types(op)
    except _MISFITS:
        return None
    if facts is None:
        return None
    facts = (facts + [UNKNOWN] * len(op.outputs))[: len(op.outputs)]
    try:
        return values.with_values(op, facts)
    except _MISFITS:
        return facts


def _types(op: Op) -> list[Fact] | None:
    schema = library.schema_of(op.domain, op.type, op.version)
    if schema is None:
        return runtime_ops.infer(op)
    own = None if op.domain else shapes.infer(op)
    return own or library.infer(op, schema)
