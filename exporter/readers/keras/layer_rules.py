"""The shapes and costs of the layers that only Keras has, built from the shared kinds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from exporter import ops
from exporter.ir import Dim, Formula, Shape, Tensor, dims
from exporter.ops import Op, Sizes, attr, broadcast, choice, concatenated, known, per_axis

GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}
_KERNEL = re.compile(r"(.*\.)?(\w*kernel|[WU](_[a-z])?)")
"""What Keras 1, 2 and 3 call the matrices of their layers."""


def inner(op: Op, key: str, data: Shape = None) -> Op:
    """Return the layer that a setting holds, on the same operands. `data` reshapes the first."""
    node = op.node
    attrs = {k.removeprefix(f"{key}."): v for k, v in node.attrs.items() if k.startswith(f"{key}.")}
    known_of = {value: op.tensor(at) for at, value in enumerate(node.inputs)}
    if data is not None:
        known_of[node.inputs[0]] = Tensor(op.tensor(0).dtype, data)
    return Op(replace(node, op=op.text(attr(key)), attrs=attrs), op.table, known_of.__getitem__)


def kernels(op: Op) -> list[int]:
    """Return the positions of a layer's matrices."""
    return known([at for at, x in enumerate(op.node.input_names) if _KERNEL.fullmatch(x)] or None)


def kernel(op: Op) -> int:
    """Return the position of the first."""
    return kernels(op)[0]


def channel_axis(op: Op) -> int:
    """Return a layer's `data_format` as an axis."""
    axes = {"channels_first": 1, "channels_last": -1}
    return choice(attr("data_format", "channels_last"), axes)(op)


def each_kernel_once(op: Op) -> Formula:
    """Let each position of the output meet every kernel, as in a separable convolution."""
    return (
        f"out0 // {op.whole(attr('filters'))} * ({' + '.join(map(op.formula_name, kernels(op)))})"
    )


def merged(op: Op) -> Sequence[Shape]:
    """Broadcast the operands of a merging layer, which keeps their batch axes in line."""
    shapes = [op.shape(each) for each in op.given()]
    return [(*broadcast(x[:1] for x in shapes), *broadcast(x[1:] for x in shapes))]


def dot(setting: str) -> ops.OpKind:
    """Return the product of two batches along the axes in a setting."""

    def axes(op: Op) -> list[int]:
        return per_axis(op.wholes(attr(setting)), 2)

    def shapes(op: Op) -> Sequence[Shape]:
        shape = known(product.output_shapes(op)[0])
        return [shape if len(shape) > 1 else (*shape, 1)]

    product = ops.Contraction(lambda op: axes(op)[0], lambda op: axes(op)[1], [0], [0])
    return replace(product, shapes=shapes)


def cells(op: Op) -> list[Op]:
    """Return the cells of a recurrent layer, from first to last. `LSTM` stands for its own."""
    if op.node.op == "RNN":
        return cells(inner(op, "cell"))
    if op.node.op == "StackedRNNCells":
        return [inner(op, f"cells.{at}") for at in range(len(op.listed(attr("cells"))))]
    return [op]


def gates(cell: Op) -> int:
    """Return how many products a standard cell makes of its input and its state."""
    return choice(cell.node.op.removeprefix("CuDNN").removesuffix("Cell"), GATES)(cell)


def directions(op: Op) -> list[Op]:
    """Return the forward and the backward layer of `Bidirectional`."""
    backward = "backward_layer" if "backward_layer" in op.node.attrs else "layer"
    return [inner(op, "layer"), inner(op, backward)]


def recurrent_matrices(op: Op) -> list[int]:
    """Return the matrices of a layer, unless it has a user's cell, which may do anything."""
    for layer in directions(op) if op.node.op == "Bidirectional" else [op]:
        for cell in cells(layer):
            gates(cell)
    return kernels(op)


def recurrent_outputs(op: Op) -> Sequence[Shape]:
    """Return the output, and the states if the layer returns them."""
    batch, steps, *_ = op.tensor(0).shape or (None, None)
    states = [
        (batch, cell.whole(attr("units")))
        for cell in cells(op)
        for _ in range(1 + gates(cell) // 4)
    ]
    return with_states(op, steps, states)


def with_states(op: Op, steps: Dim, states: Sequence[Sizes]) -> Sequence[Shape]:
    """Return a recurrent layer's outputs, given its states."""
    batch, *features = states[-1]
    output = (batch, steps, *features) if op.flag(attr("return_sequences")) else states[-1]
    return [output, *states] if op.flag(attr("return_state", False)) else [output]


def bidirectional_outputs(op: Op) -> Sequence[Shape]:
    """Merge the outputs of the two directions."""
    (forward, *states), (backward, *backward_states) = (
        known(op.table.kind_of(each.node).shapes)(each) for each in directions(op)
    )
    mode = op.text(attr("merge_mode", ""))
    joined = [concatenated([forward, backward], -1)] if mode == "concat" else [forward]
    return [*(joined if mode else [forward, backward]), *states, *backward_states]


class Heads(NamedTuple):
    """The sizes of an attention layer with several heads."""

    queries: int
    keys: int
    key_size: int
    value_size: int


def heads(op: Op) -> Heads:
    """Read the settings of `MultiHeadAttention` or of `GroupQueryAttention`."""
    size = attr("key_dim", attr("head_dim"))
    counts = (attr("num_heads", attr(f"num_{each}_heads")) for each in ("query", "key_value"))
    return Heads(*map(op.whole, (*counts, size, attr("value_dim", size))))


def attention_key(op: Op) -> int:
    """Return the position of the keys, which are the values unless they are given."""
    return op.position("key") if op.has("key") else 1


def projections(op: Op) -> list[Formula]:
    """Count an attention layer's dense layers from its settings, since weights may be packed."""
    queries, keys, key_size, value_size = heads(op)
    gate = value_size if op.flag(attr("use_gate", False)) else 0
    return [
        f"in0 * {queries * (key_size + gate)}",
        f"in{attention_key(op)} * {keys * key_size}",
        f"in1 * {keys * value_size}",
        f"out0 * {queries * value_size}",
    ]


def multi_head_outputs(op: Op) -> Sequence[Shape]:
    """Return the output, and the scores if the call asks for them."""
    query = op.shape(0)
    output = (*query[:-1], *op.sizes(attr("output_shape", query[-1])))
    if not op.flag(attr("return_attention_scores", False)):
        return [output]
    scores = (query[0], heads(op).queries, query[1], op.shape(1)[1])
    return [output, scores if len(query) == 3 else None]


def einsum_dense(op: Op) -> tuple[Sizes, Sizes, Sizes]:
    """Return the shapes of an `EinsumDense` layer's kernel, bias (empty if none) and output."""
    source, weight, target = re.split(",|->", op.text(attr("equation")))
    shape, letters, produced = op.shape(0), source.strip("."), target.strip(".")
    kept, leading = len(shape) - len(letters), source.startswith("...")
    sizes = dict(zip(produced[::-1], op.sizes(attr("output_shape"))[::-1], strict=False))
    sizes |= zip(letters, shape[kept:] if leading else shape, strict=False)
    if not sizes.keys() >= {*produced, *weight}:
        raise ValueError("the equation has an axis without a size")
    own = tuple(sizes[letter] for letter in produced)
    output = (*shape[:kept], *own) if leading else (*own, *shape[len(letters) :])
    axes = op.text(attr("bias_axes", ""))
    start = min(map(produced.index, axes), default=len(produced))
    bias = [sizes[letter] if letter in axes else 1 for letter in produced[start:]]
    if bias and not leading:
        bias += [1] * kept
    return tuple(sizes[letter] for letter in weight), tuple(bias), output


def einsum_dense_summed(op: Op) -> list[int]:
    """Return the axes of the data that an `EinsumDense` layer sums over."""
    source, _, target = re.split(",|->", op.text(attr("equation")))
    letters = source.strip(".")
    first = -len(letters) if source.startswith("...") else 0
    return [axis for axis, letter in enumerate(letters, first) if letter not in target]


def category_encoding(op: Op) -> Sequence[Shape]:
    """Put the tokens in the place of the last axis or, for `one_hot`, after it."""
    *leading, last = op.shape(0)
    is_kept = op.text(attr("output_mode")) == "one_hot" and (last != 1 or not leading)
    return [(*(op.shape(0) if is_kept else leading), op.size(attr("num_tokens")))]


def margins(op: Op) -> list[Dim]:
    """Return what `ZeroPadding` adds to, or `Cropping` takes from, both ends of each axis."""
    rank, is_cropped = len(op.shape(0)) - 2, "cropping" in op.node.attrs
    given = attr("cropping" if is_cropped else "padding")
    edges = [op.get(given)] if rank == 1 else per_axis(op.listed(given), rank)
    ends = [
        dims.multiply(x, -1 if is_cropped else 1) for e in edges for x in per_axis(op.sizes(e), 2)
    ]
    return [0, 0, 0, 0, *ends] if channel_axis(op) == 1 else [0, 0, *ends, 0, 0]
