"""Attention and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY

from exporter.ir import Category, Dim, Formula, Shape, dims
from exporter.ops.kind import OpKind
from exporter.ops.op import Op, Operand, Setting, Sizes, known


class Attention(OpKind, category=Category.ATTENTION, keeps_axes=True):
    """Scores the queries in `data` against each key, and sums the values. A mask saves nothing."""

    key: Setting[Operand] = 1
    key_axes: Setting[int | Sequence[int]] = -2
    """Those along which the keys lie."""
    value: Setting[Operand] | None = None
    """The operand whose last axis the output has. Without it, the outputs' shapes are not known."""
    _: KW_ONLY
    past: Setting[Operand] | None = None
    """A cache of earlier keys, along its last axis but one, if that operand is given."""
    outputs: Setting[str] = "O"
    """`O` for the result, `K` and `V` for the caches with the new keys, and `S` for the scores."""
    heads: Setting[int] | None = None
    key_heads: Setting[int] | None = None
    """With these two, an operand of rank 3 has its heads side by side in its last axis."""
    extra_keys: Setting[int] = 0
    projections: Setting[Sequence[Formula]] = ()
    """The multiply-accumulates of the dense layers that are fused into the op."""
    queries: Setting[Formula] | None = None
    """The elements of all queries, if projection or packing makes them other than `data`."""
    mixed: Setting[Formula] = "out0"
    """The elements of the weighted sums, if a projection makes them other than the output."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Give each query a value. Its leading axes broadcast, and several may share a key."""
        query, is_joined = self._by_head(op, self.data, self.heads)
        key, value = (self._by_head(op, x, self.key_heads)[0] for x in (self.key, self.value))
        axis = op.axis(-2 if self.heads else self.key_axes, len(key)) - len(key)
        rank = max(map(len, (query, key, value)))
        stacks = (((1,) * rank + each)[-rank:axis] for each in (query, key, value))
        leading = [next((x for x in each if x != 1), 1) for each in zip(*stacks, strict=True)]
        rows = (*leading, *query[axis:-1])
        count = key[axis]
        if self.past is not None and op.has(self.past):
            count = dims.add(count, op.shape(self.past)[-2] if op.rank(self.past) else None)
        joined = (rows[0], rows[2], dims.multiply(rows[1], value[-1])) if is_joined else None
        shapes = {"O": joined or (*rows, value[-1]), "S": (*rows, count)}
        shapes |= {"K": (*key[:-2], count, key[-1]), "V": (*value[:-2], count, value[-1])}
        return [shapes[letter] for letter in op.text(self.outputs)]

    def _by_head(
        self, op: Op, operand: Setting[Operand] | None, heads: Setting[int] | None
    ) -> tuple[Sizes, bool]:
        """Return an operand's shape with an axis for its heads, and whether it had none."""
        if op.rank(known(operand)) is None and operand != self.data:
            return (None,) * (4 if self.heads else len(op.shape(self.data))), False
        if not (shape := op.shape(known(operand))):
            raise ValueError("an operand is a scalar")
        if heads is None or len(shape) != 3:
            return shape, False
        count = op.whole(heads)
        return (shape[0], count, shape[1], dims.floor_divide(shape[2], count)), True

    def macs(self, op: Op) -> Formula:
        """Count the scores, the weighted sums and any projections."""
        key = op.formula_name(self.key)
        keys = [" * ".join(f"{key}[{axis}]" for axis in op.wholes(self.key_axes))]
        if self.past is not None and op.has(self.past):
            keys.append(f"{op.formula_name(self.past)}[-2]")
        if extra := op.whole(self.extra_keys):
            keys.append(str(extra))
        queries = op.formula_name(self.data) if self.queries is None else op.text(self.queries)
        mixing = f"({queries} + {op.text(self.mixed)}) * ({' + '.join(keys)})"
        return " + ".join([*op.listed(self.projections), mixing])


class Recurrent(OpKind, category=Category.RECURRENT, keeps_axes=True):
    """A recurrent layer or cell: each step of each example meets every matrix once."""

    matrices: Setting[Sequence[Operand]] | None = None
    """Those that are omitted are passed over. Without a list, all other operands of rank 2."""
    _: KW_ONLY
    layout: Setting[str] = "* -> *W"
    """The data's first axes, and then those of each output, as in `TB -> TDBH DBH DBC`.

    `T` counts the steps and `B` the examples; `*` is all axes but the features. `D` counts the
    directions, and `L` those of all layers. `H` is the size of the state, `C` that of the cell, and
    `W` that of the states of all directions together. `1` is itself.
    """
    feature_axes: Setting[int] = 1
    """How many of the data's last axes one step takes. The others count steps and examples."""
    gates: Setting[int] | None = None
    """With this and the next three, the count needs no matrices: they may be packed into one."""
    hidden: Setting[Dim] = None
    layers: Setting[int] = 1
    directions: Setting[int] = 1
    projection: Setting[int] = 0
    """The size that each layer projects its state to, if it does."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Lay out the state at each step, and the last states."""
        given, _, *outputs = op.text(self.layout).split()
        cell, directions = op.size(known(self.hidden)), op.whole(self.directions)
        state = op.whole(self.projection) or cell
        sizes = {"H": state, "C": cell, "W": dims.multiply(directions, state), "1": 1}
        sizes |= {"D": directions, "L": directions * op.whole(self.layers)}
        axes: dict[str, Sizes] = {letter: (size,) for letter, size in sizes.items()}
        if given == "*":
            axes["*"] = op.shape(self.data)[: -op.whole(self.feature_axes)]
        for at, letter in enumerate(given.strip("*")):
            axes[letter] = (None if op.rank(self.data) is None else op.shape(self.data)[at],)
        return [tuple(size for letter in each for size in axes[letter]) for each in outputs]

    def macs(self, op: Op) -> Formula:
        """Multiply the steps by the elements of the matrices."""
        data, split = op.formula_name(self.data), -op.whole(self.feature_axes)
        if self.gates is None:
            return f"{data}[:{split}] * ({' + '.join(map(op.formula_name, self._matrices(op)))})"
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
