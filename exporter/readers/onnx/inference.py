"""Works out one op's outputs: by its kind in the table, and what that leaves by ONNX's library.

Going op by op, rather than handing ONNX the whole model, needs no copy of the model, follows
shape arithmetic at every opset, and lets a damaged op be kept away from ONNX's C++ code.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from onnx import AttributeProto, defs

from exporter.ir import Tensor
from exporter.ir.tensors import element_count
from exporter.ops import UNKNOWN, Op, OpKind, Pad, Reduction, Resize, Slice, Split, Tile, TopK
from exporter.readers.onnx import onnx_schemas
from exporter.readers.onnx.unsafe_for_onnx_inference import is_hazardous

_MOST_REMEMBERED = 4096


class Inference:
    """Remembers its answers, since a model's layers repeat."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, Sequence[Tensor] | None] = {}

    def outputs(
        self,
        op: Op,
        kind: OpKind,
        schema: defs.OpSchema | None,
        attributes: Mapping[str, AttributeProto],
    ) -> Sequence[Tensor] | None:
        """Return what is known of each output, or `None` for an unknown or impossible op."""
        node = op.node
        operands = tuple([op.tensor(at) if value else None for at, value in enumerate(node.inputs)])
        wanted = tuple([bool(value.name) for value in node.outputs])
        key = (node.op, schema, operands, wanted, *node.attrs.items())
        try:
            return self._answers[key]
        except KeyError:
            if len(self._answers) > _MOST_REMEMBERED:
                self._answers.clear()
        found = self._answers[key] = _outputs(op, kind, schema, attributes, operands, wanted)
        return found


def _outputs(
    op: Op,
    kind: OpKind,
    schema: defs.OpSchema | None,
    attributes: Mapping[str, AttributeProto],
    operands: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> Sequence[Tensor] | None:
    if is_hazardous(op):
        return None
    if not kind.shapes and type(kind).output_shapes is OpKind.output_shapes:
        return onnx_schemas.infer(schema, attributes, operands, wanted) if schema else None
    own = kind.infer(op)
    if not own or own[0].shape is None:
        if all(map(_is_settled, filter(None, operands))):
            return None
        rank = op.rank(kind.data) if _keeps_rank(kind, op) else None
        return own if rank is None else [Tensor(each.dtype, (None,) * rank) for each in own]
    if schema and any(
        is_wanted and t.shape is None for t, is_wanted in zip(own, wanted, strict=True)
    ):
        theirs = onnx_schemas.infer(schema, attributes, operands, wanted) or [UNKNOWN] * len(own)
        return [b if a.shape is None else a for a, b in zip(own, theirs, strict=True)]
    return own


def _keeps_rank(kind: OpKind, op: Op) -> bool:
    if isinstance(kind, Reduction):
        return op.node.attrs.get("keepdims", 1) == 1
    return isinstance(kind, Pad | Resize | Slice | Split | Tile | TopK)


def _is_settled(operand: Tensor) -> bool:
    """Tell whether all that a shape rule could ask of an operand is known."""
    has_numbers = operand.values is not None and all(isinstance(v, int) for v in operand.values)
    return element_count(operand.shape) is not None and (
        has_numbers or operand.dtype not in ("int32", "int64")
    )
