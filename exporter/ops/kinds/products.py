"""Ops that multiply matrices: plain products, dense layers and look-ups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY

from exporter.ir import Category, Dim, Formula, Shape, dims
from exporter.ops.kind import OpKind
from exporter.ops.kinds.elementwise import broadcast
from exporter.ops.op import Op, Operand, Setting


class MatMul(OpKind, category=Category.MATMUL, keeps_axes=True):
    """The product of `data` and `right`: vectors, matrices, or stacks of them that broadcast."""

    right: Setting[Operand] = 1
    transposes_left: Setting[bool] | None = False
    transposes_right: Setting[bool] | None = False
    """`None` if the format does not say, which only the shape rule needs to know."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Keep the rows of the one and the columns of the other."""
        left, right = op.shape(self.data), op.shape(self.right)
        rows = [left[-1 if op.flag(self.transposes_left) else -2]] if len(left) != 1 else []
        columns = [right[-2 if op.flag(self.transposes_right) else -1]] if len(right) != 1 else []
        summed = {
            left[-2 if rows and op.flag(self.transposes_left) else -1],
            right[-2 if columns and not op.flag(self.transposes_right) else -1],
        }
        if sum(isinstance(size, int) for size in summed) > 1:
            raise ValueError("the rows and the columns differ in length")
        return [(*broadcast([left[:-2], right[:-2]]), *rows, *columns)]

    def macs(self, op: Op) -> Formula:
        """Let each row of the output meet one matrix on the right, transposed or not."""
        for vector in (self.right, self.data):
            if op.rank(vector) == 1:
                return f"out0 * {op.formula_name(vector)}"
        if op.rank(self.right) is None and op.get(self.transposes_left) is not None:
            summed = -2 if op.flag(self.transposes_left) else -1
            return f"out0 * {op.formula_name(self.data)}[{summed}]"
        return f"out0[:-1] * {op.formula_name(self.right)}[-2:]"


class Linear(OpKind, category=Category.MATMUL, keeps_axes=True):
    """A dense layer: every feature of the output sums over the data's axes from `axis` on."""

    features: Setting[Dim] = None
    """The width of the output, where the weight's shape is not stored or is packed."""
    axis: Setting[int] = -1
    _: KW_ONLY
    weight: Setting[Operand] = 1
    bias: Operand | None = 2
    kernel: Setting[str] = "OI"
    """The order of the weight's axes, `OI` or `IO`."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Put the features in the place of the summed axes."""
        features = op.get(self.features)
        if features is None and op.rank(self.weight) == 2:
            features = op.shape(self.weight)[op.text(self.kernel).index("O")]
        return [(*op.shape(self.data)[: op.whole(self.axis)], op.size([features]))]

    def weight_shapes(self, op: Op) -> Mapping[Operand, Shape]:
        """Lay out the matrix, and give the bias one value for each feature."""
        summed = op.shape(self.data)[op.whole(self.axis) :]
        axes = {"O": op.size(self.features), "I": dims.multiply(*summed)}
        shapes: dict[Operand, Shape] = {} if self.bias is None else {self.bias: (axes["O"],)}
        return shapes | {op.position(self.weight): tuple(axes[x] for x in op.text(self.kernel))}

    def macs(self, op: Op) -> Formula:
        """Count from the data, so that it makes no difference how the weight is packed."""
        return f"out0 * {op.formula_name(self.data)}[{op.whole(self.axis)}:]"


class Contraction(OpKind, category=Category.MATMUL, keeps_axes=True):
    """Sums the product of two tensors over pairs of axes, as `tensordot` and `dot_general` do."""

    summed: Setting[Sequence[int]]
    """The axes of `data`. With none it is an outer product, which accumulates nothing."""
    right_summed: Setting[Sequence[int]] | None = None
    batch: Setting[Sequence[int]] = ()
    right_batch: Setting[Sequence[int]] = ()
    right: Operand = 1

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """List the batch axes, and then the free ones of each operand."""
        left, right = op.shape(self.data), op.shape(self.right)
        batch = op.axes(self.batch, len(left))
        used = [*batch, *op.axes(self.summed, len(left))]
        others = [*op.axes(self.right_batch, len(right)), *op.axes(self.right_summed, len(right))]
        free = [size for axis, size in enumerate(left) if axis not in used]
        free += [size for axis, size in enumerate(right) if axis not in others]
        return [(*(left[axis] for axis in batch), *free)]

    def macs(self, op: Op) -> Formula:
        """Let each element of the output sum over the axes."""
        terms = [f"{op.formula_name(self.data)}[{axis}]" for axis in op.wholes(self.summed)]
        return " * ".join(["out0", *terms]) if terms else "0"


class Embedding(OpKind, category=Category.EMBEDDING, keeps_axes=True):
    """Looks up a row of the weight for each index in `data`."""

    rows: Setting[Dim] = None
    features: Setting[Dim] = None
    """These two give the weight's shape, where that is not stored."""
    _: KW_ONLY
    weight: Operand = 1

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Append a row's shape."""
        row = op.shape(self.weight)[1:] if self.features is None else op.sizes(self.features)
        return [(*op.shape(self.data), *row)]

    def output_dtype(self, op: Op) -> str | None:
        """Return the weight's."""
        return op.tensor(self.weight).dtype

    def weight_shapes(self, op: Op) -> Mapping[Operand, Shape]:
        """Return the table's."""
        return {self.weight: (op.size(self.rows), op.size(self.features))}
