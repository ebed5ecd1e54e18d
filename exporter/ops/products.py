"""Ops that multiply matrices: plain products, dense layers, attention and recurrent layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY

from exporter.ir import Category, Dim, Shape, dims
from exporter.ir.work import Formula
from exporter.ops.elementwise import broadcast
from exporter.ops.kind import OpKind, kind
from exporter.ops.op import Op, Operand, Setting, known


@kind
class MatMul(OpKind):
    """The product of `data` and `right`: vectors, matrices, or stacks of them that broadcast."""

    right: Setting[Operand] = 1
    transposes_left: Setting[bool] | None = False
    transposes_right: Setting[bool] | None = False
    """`None` if the format does not say, which only the shape rule needs to know."""
    _: KW_ONLY
    category: Category = Category.MATMUL
    keeps_axes: bool = True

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
                return f"out0 * {op.term(vector)}"
        if op.rank(self.right) is None and op.get(self.transposes_left) is not None:
            return f"out0 * {op.term(self.data)}[{-2 if op.flag(self.transposes_left) else -1}]"
        return f"out0[:-1] * {op.term(self.right)}[-2:]"


@kind
class Linear(OpKind):
    """A dense layer: every feature of the output sums over the data's axes from `axis` on."""

    features: Setting[Dim] = None
    """The width of the output, where the weight's shape is not stored or is packed."""
    axis: Setting[int] = -1
    _: KW_ONLY
    category: Category = Category.MATMUL
    keeps_axes: bool = True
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
        return f"out0 * {op.term(self.data)}[{op.whole(self.axis)}:]"


@kind
class Contraction(OpKind):
    """Sums the product of two tensors over pairs of axes, as `tensordot` and `dot_general` do."""

    summed: Setting[Sequence[int]]
    """The axes of `data`. With none it is an outer product, which accumulates nothing."""
    right_summed: Setting[Sequence[int]] | None = None
    batch: Setting[Sequence[int]] = ()
    right_batch: Setting[Sequence[int]] = ()
    right: Operand = 1
    _: KW_ONLY
    category: Category = Category.MATMUL
    keeps_axes: bool = True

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
        terms = [f"{op.term(self.data)}[{axis}]" for axis in op.wholes(self.summed)]
        return " * ".join(["out0", *terms]) if terms else "0"


@kind
class Embedding(OpKind):
    """Looks up a row of the weight for each index in `data`."""

    rows: Setting[Dim] = None
    features: Setting[Dim] = None
    """These two give the weight's shape, where that is not stored."""
    _: KW_ONLY
    category: Category = Category.EMBEDDING
    keeps_axes: bool = True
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


@kind
class Attention(OpKind):
    """Scores the queries in `data` against each key, and sums the values. A mask saves nothing."""

    key: Setting[Operand] = 1
    key_axes: Setting[int | Sequence[int]] = -2
    """Those along which the keys lie."""
    value: Operand | None = None
    """The operand whose last axis the output has. Without it, the output's shape is not known."""
    _: KW_ONLY
    category: Category = Category.ATTENTION
    keeps_axes: bool = True
    past: Operand | None = None
    """A cache of earlier keys, along its last axis but one, if that operand is given."""
    extra_keys: Setting[int] = 0
    projections: Setting[Sequence[Formula]] = ()
    """The multiply-accumulates of the dense layers that are fused into the op."""
    queries: Setting[Formula] | None = None
    """The elements of all queries, if projection or packing makes them other than `data`."""
    mixed: Setting[Formula] = "out0"
    """The elements of the weighted sums, if a projection makes them other than the output."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Give each query a value."""
        return [(*op.shape(self.data)[:-1], op.shape(known(self.value))[-1])]

    def macs(self, op: Op) -> Formula:
        """Count the scores, the weighted sums and any projections."""
        keys = [" * ".join(f"{op.term(self.key)}[{axis}]" for axis in op.wholes(self.key_axes))]
        if self.past is not None and op.has(self.past):
            keys.append(f"{op.term(self.past)}[-2]")
        if extra := op.whole(self.extra_keys):
            keys.append(str(extra))
        queries = op.term(self.data) if self.queries is None else op.text(self.queries)
        mixing = f"({queries} + {op.text(self.mixed)}) * ({' + '.join(keys)})"
        return " + ".join([*op.listed(self.projections), mixing])


@kind
class Recurrent(OpKind):
    """A recurrent layer or cell: each step of each example meets every matrix once."""

    matrices: Setting[Sequence[Operand]] | None = None
    """Those that are omitted are passed over. Without a list, all other operands of rank 2."""
    _: KW_ONLY
    category: Category = Category.RECURRENT
    keeps_axes: bool = True
    feature_axes: Setting[int] = 1
    """How many of the data's last axes one step takes. The others count steps and examples."""
    gates: Setting[int] | None = None
    """With this and the next three, the count needs no matrices: they may be packed into one."""
    hidden: Setting[int] | None = None
    layers: Setting[int] = 1
    directions: Setting[int] = 1
    projection: Setting[int] = 0
    """The size that each layer projects its state to, if it does."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Return the state at each step, with the directions side by side."""
        steps = op.shape(self.data)[: -op.whole(self.feature_axes)]
        size = op.whole(self.projection) or op.whole(self.hidden)
        return [(*steps, size * op.whole(self.directions))]

    def macs(self, op: Op) -> Formula:
        """Multiply the steps by the elements of the matrices."""
        data, split = op.term(self.data), -op.whole(self.feature_axes)
        if self.gates is None:
            return f"{data}[:{split}] * ({' + '.join(map(op.term, self._matrices(op)))})"
        hidden, layers, directions = map(op.whole, (self.hidden, self.layers, self.directions))
        projection, gates = op.whole(self.projection), op.whole(self.gates)
        others = (layers + (layers - 1) * directions) * (projection or hidden)
        rows = directions * gates * hidden
        macs = f"{data}[:{split}] * {rows} * ({data}[{split}:] + {others})"
        projecting = layers * directions * hidden * projection
        return f"{macs} + {data}[:{split}] * {projecting}" if projecting else macs

    def _matrices(self, op: Op) -> list[Operand]:
        found: list[Operand]
        if self.matrices is None:
            others = [each for each in op.given() if each != op.position(self.data)]
            found = [each for each in others if len(op.shape(each)) == 2]
        else:
            found = [each for each in op.listed(self.matrices) if op.has(each)]
        return known(found or None)
