"""PyTorch's ops that make, reshape, select, pool or resize tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest
from typing import Any

from exporter.ir import Category, Dim, Shape, dims
from exporter.ops import (
    END,
    AdaptivePooling,
    Cast,
    Concat,
    DepthToSpace,
    Embedding,
    Entry,
    Expand,
    Fill,
    Flatten,
    Fold,
    Identity,
    Movement,
    OneHot,
    Op,
    OpKind,
    Other,
    Pad,
    Pooling,
    Range,
    Rearrangement,
    Reshape,
    Resize,
    SameShape,
    ShapeOf,
    SizeOf,
    Sizes,
    Slice,
    Split,
    Squeeze,
    Stack,
    Tile,
    Transpose,
    Unfold,
    Unsqueeze,
    Unstack,
    Window,
    broadcast,
    choice,
    concatenated,
    dtype_like,
    known,
    replaced,
    reshaped,
    shape_like,
    sliced,
)
from exporter.readers.aten.ops.arguments import arg, is_given, ports
from exporter.readers.aten.ops.arithmetic import promoted

_DIM = arg("dim axis", 0)
_MOST_PARTS = 10_000


def _along(op: Op, *sizes: Dim) -> list[Shape]:
    """Return the data's shape with these sizes in the place of `dim`."""
    shape = op.shape(0)
    return [replaced(shape, op.axis(arg("dim dimension", 0), len(shape)), *sizes)]


def _length(op: Op) -> Dim:
    return op.shape(0)[op.whole(arg("dim dimension", 0))]


def _parts_of(op: Op, size: int) -> list[int]:
    length = op.whole([_length(op)])
    if length // max(size, 1) > _MOST_PARTS:
        raise ValueError("too many parts")
    return [min(size, length - start) for start in range(0, length, size or 1)] or [0]


def _split_sizes(op: Op) -> Sequence[Dim]:
    names = ("split_sizes", "split_size", "split_size_or_sections")
    given = arg(" ".join(names))
    if any(isinstance(op.node.attrs.get(each), tuple) or op.rank(each) == 1 for each in names):
        return op.sizes(given)
    size, count = op.size(given), len(op.node.outputs)
    is_fixed = isinstance(size, int) and isinstance(_length(op), int)
    return _parts_of(op, op.whole(size)) if is_fixed else [*[size] * (known(count or None) - 1), -1]


def _chunk_sizes(op: Op) -> Sequence[Dim]:
    size, count = dims.ceil_divide(_length(op), op.whole(arg("chunks"))), len(op.node.outputs)
    if isinstance(size, int) and size:
        return _parts_of(op, size)
    return [*[size] * (known(count or None) - 1), -1]


def _section_sizes(op: Op) -> Sequence[Dim]:
    if is_given(op, "sections"):
        count = known(op.whole(arg("sections")) or None)
        size, longer = divmod(op.whole([_length(op)]), count)
        return [size + (index < longer) for index in range(min(count, _MOST_PARTS))]
    bounds = pairwise((0, *op.sizes(arg("indices")), END))
    return [sliced(_length(op), start, end) for start, end in bounds]


def _joined(op: Op) -> list[Shape]:
    """Pass over an empty vector, which may be joined with tensors of any rank."""
    shapes = [op.tensor(each).shape for each in ports(op, "tensors") + ports(op, "qx")]
    return [concatenated([each for each in shapes if each != (0,)] or shapes, op.whole(_DIM))]


def _piled(axis: int) -> Movement:
    """Return `hstack`, `vstack` or `dstack`, which first give small tensors more axes."""

    def shapes(op: Op) -> list[Shape]:
        given = [op.shape(each) or (1,) for each in known(ports(op, "tensors") or None)]
        if axis == 1:
            return [concatenated(given, min(1, len(given[0]) - 1))]
        given = [(1, *each) if len(each) == 1 else each for each in given]
        return [concatenated([(*each, *[1] * (axis + 1 - len(each))) for each in given], axis)]

    return Movement(shapes=shapes, dtype=promoted)


def _rotated(op: Op) -> list[Shape]:
    shape = list(op.shape(0))
    first, second = op.axes(arg("dims", (0, 1)), len(shape))
    if op.whole(arg("k", 1)) % 2:
        shape[first], shape[second] = shape[second], shape[first]
    return [tuple(shape)]


def _kronecker(op: Op) -> list[Shape]:
    pairs = zip_longest(op.shape(0)[::-1], op.shape(1)[::-1], fillvalue=1)
    return [tuple(dims.multiply(*each) for each in pairs)[::-1]]


def _on_diagonal(op: Op) -> list[Shape]:
    """Return the shape of matrices that have these vectors on a diagonal."""
    *shape, length = op.shape(0)
    side = dims.add(length, abs(op.whole(arg("offset diagonal", 0))))
    rank = len(shape) + 2
    for axis in sorted((op.axis(arg("dim1", -2), rank), op.axis(arg("dim2", -1), rank))):
        shape.insert(axis, side)
    return [tuple(shape)]


def _unpooled(op: Op) -> list[Shape]:
    space = op.sizes(arg("output_size"))
    return [(*op.shape(0)[: -len(space)], *space)]


def _indexed(op: Op) -> list[Shape]:
    """Index with tensors. The attribute has a `None` for each axis that is passed over."""
    shape, tensors = op.shape(0), ports(op, "indices")
    given = op.node.attrs.get("indices", ("",) * len(tensors))
    entries = given if isinstance(given, tuple) else known(None)
    axes: list[int] = []
    picks: list[Sizes] = []
    remaining, axis = iter(tensors), 0
    for entry in entries:
        taken = 1
        if entry is not None:
            index = op.tensor(known(next(remaining, None)))
            is_mask = known(index.dtype) in ("bool", "uint8")
            taken = len(known(index.shape)) if is_mask else 1
            picks.append((None,) if is_mask else known(index.shape))
            axes += range(axis, axis + taken)
        axis += taken
    first = axes[0] if axes and axes[-1] - axes[0] < len(axes) else 0
    rest = [size for axis, size in enumerate(shape) if axis not in axes]
    return [(*rest[:first], *broadcast(picks), *rest[first:])]


def _moved(op: Op) -> list[int]:
    rank = len(op.shape(0))
    sources, targets = op.axes(arg("source"), rank), op.axes(arg("destination"), rank)
    order = [axis for axis in range(rank) if axis not in sources]
    for target, source in sorted(zip(targets, sources, strict=True)):
        order.insert(target, source)
    return order


def _repeated(op: Op) -> list[Shape]:
    count = op.size(arg("repeats")) if op.rank("repeats") in (None, 0) else None
    if is_given(op, "dim"):
        return _along(op, dims.multiply(_length(op), count))
    return [(dims.multiply(*op.shape("input"), count),)]


def _windows(op: Op) -> list[Shape]:
    size = op.size(arg("size"))
    steps = dims.floor_divide(dims.subtract(_length(op), size), op.size(arg("step")))
    return [(*known(_along(op, dims.add(steps, 1))[0]), size)]


def _grid(op: Op) -> list[Shape]:
    sizes = [dims.multiply(*op.shape(each)) for each in op.given()]
    if op.get(arg("indexing", "ij")) == "xy":
        sizes[:2] = sizes[1::-1]
    return [tuple(sizes)] * len(sizes)


def _nonzero(op: Op) -> list[Shape]:
    return [] if op.flag(arg("as_tuple", False)) else [(None, len(op.shape(0)))]


def _squeezed_axes(op: Op) -> Sequence[int]:
    """Refuse an empty list, which here stands for no axes and not for all."""
    return known(op.wholes(arg("dim")) or None) if is_given(op, "dim") else ()


def _cast_dtype(op: Op) -> Any:
    is_moved = is_given(op, "device") or op.node.op == "_to_copy"
    return op.get(arg("dtype", dtype_like(0 if is_moved else "other")))


def _differences(op: Op) -> list[Shape]:
    axis, shape = op.axis(arg("dim", -1), len(op.shape(0))), op.shape(0)
    length = dims.add(*(op.shape(each)[axis] for each in op.given()), -op.whole(arg("n", 1)))
    return [replaced(shape, axis, dims.maximum(length, 0))]


def _picked_along(op: Op) -> list[Shape]:
    shape = op.shape(0)
    return [broadcast([known(replaced(shape, op.axis(arg("dim"), len(shape)), 1)), op.shape(1)])]


def _diagonal(op: Op) -> list[Shape]:
    shape, offset = op.shape(0), op.whole(arg("offset diagonal", 0))
    first, second = op.axis(arg("dim1", 0), len(shape)), op.axis(arg("dim2", 1), len(shape))
    lengths = dims.add(shape[first], min(offset, 0)), dims.subtract(shape[second], max(offset, 0))
    rest = [size for axis, size in enumerate(shape) if axis not in (first, second)]
    return [(*rest, dims.maximum(dims.minimum(*lengths), 0))]


def _bags(op: Op) -> list[Shape]:
    extra = op.flag(arg("include_last_offset", False))
    return [(dims.subtract(op.shape("offsets")[0], extra), op.shape("weight")[1])]


def _bag_dtypes(op: Op) -> list[str | None]:
    return ["float32" if op.node.op.startswith("quantized") else op.tensor("weight").dtype]


def _poolings(rank: int) -> dict[str, Entry]:
    size = arg("kernel_size")
    window = Window(
        size,
        lambda op: op.listed(arg("stride", ())) or size(op),
        arg("padding", 0),
        arg("dilation", 1),
        lambda op: "ceil" if op.flag(arg("ceil_mode", False)) else "floor",
    )
    both: dict[str, Any] = {"channel_axis": -rank - 1, "dtype": (None, "int64")}
    windowed = """max_pool#d max_pool#d_with_indices avg_pool#d lp_pool#d quantized_max_pool#d
        quantized::max_pool#d"""
    adaptive = "adaptive_avg_pool#d adaptive_max_pool#d adaptive_max_pool#d_with_indices"
    return {
        windowed.replace("#", str(rank)): Pooling(window, **both),
        adaptive.replace("#", str(rank)): AdaptivePooling(arg("output_size"), **both),
    }


def _dtype_of_numbers(*names: str) -> Callable[[Op], Any]:
    def dtype(op: Op) -> str:
        tensors = [known(op.tensor(each).dtype) for each in names if op.has(each)]
        types = [type(op.node.attrs[each]).__name__ for each in names if each in op.node.attrs]
        if any("float" in each for each in (*tensors, *types)):
            return "float32"
        return "bool" if "bool" in (*tensors, *types) else "int64"

    return arg("dtype", dtype)


_UNFOLD = Unfold(
    Window(arg("kernel_size"), arg("stride", 1), arg("padding", 0), arg("dilation", 1)),
    channel_axis=-3,
)
_OWN_DTYPE = arg("dtype", dtype_like(0))
_SIZE = arg("size shape")
_CASTS = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "bool": "bool",
}

LAYOUT: dict[str, Entry] = {
    """contiguous clone detach data alias cpu cuda pin_memory lift_fresh lift_fresh_copy alias_copy
    detach_copy requires_grad NumToTensor view_write to_dense to_mkldnn""": Identity(),
    "to to_copy type type_as": Cast(dtype=_cast_dtype),
    **{name: Cast(dtype=dtype) for name, dtype in _CASTS.items()},
    "view view_copy reshape unsafe_view reshape_copy": Reshape(_SIZE, dtype=arg("dtype", None)),
    "Int IntImplicit": Reshape((), dtype="int64"),
    "Float FloatImplicit": Reshape((), dtype="float64"),
    "Bool": Reshape((), dtype="bool"),
    "view_as reshape_as": Reshape(shape_like("other")),
    "flatten ravel": Flatten(arg("start_dim", 0), arg("end_dim", -1)),
    "unflatten": Reshape(
        lambda op: _along(op, *reshaped((_length(op),), op.sizes(arg("sizes"))))[0]
    ),
    "squeeze squeeze_copy": Squeeze(_squeezed_axes, checks=True),
    "unsqueeze unsqueeze_copy": Unsqueeze(arg("dim")),
    "permute permute_copy": Transpose(arg("dims")),
    "t t_copy T H numpy_T matrix_H": Transpose(()),
    "mT mH adjoint": Transpose(swaps=(-2, -1)),
    "transpose transpose_copy swapaxes swapdims": Transpose(
        swaps=lambda op: (op.whole(arg("dim0 axis0")), op.whole(arg("dim1 axis1")))
    ),
    "movedim moveaxis": Transpose(_moved),
    "flip fliplr flipud roll channel_shuffle fft_fftshift fft_ifftshift": Rearrangement(
        shapes=lambda op: [op.shape(0)]
    ),
    "rot90": Rearrangement(shapes=_rotated),
    "view_as_real": Movement(
        shapes=lambda op: [(*op.shape(0), 2)],
        dtype=choice(promoted, {"complex64": "float32", "complex128": "float64"}),
    ),
    "view_as_complex": Movement(
        shapes=lambda op: [op.shape(0)[:-1]],
        dtype=choice(promoted, {"float32": "complex64", "float64": "complex128"}),
    ),
    "cat concat concatenate quantized::cat quantized::cat_relu": Concat(
        _DIM, shapes=_joined, dtype=promoted
    ),
    "stack": Stack(_DIM, dtype=promoted),
    """split split_copy unsafe_split split_with_sizes split_with_sizes_copy
    unsafe_split_with_sizes""": Split(_DIM, _split_sizes),
    "chunk unsafe_chunk": Split(_DIM, _chunk_sizes),
    "tensor_split": Split(_DIM, _section_sizes),
    "unbind unbind_copy": Unstack(_DIM),
    "slice slice_copy": Slice(arg("start", 0), arg("end", END), arg("step", 1), _DIM),
    "select select_copy": Slice(arg("index"), END, 1, _DIM, dropped=_DIM, shapes=_along),
    "narrow narrow_copy": Slice(arg("start"), axes=_DIM, lengths=arg("length")),
    "index unsafe_index": Movement(shapes=_indexed),
    "index_select": Movement(shapes=lambda op: _along(op, dims.multiply(*op.shape("index")))),
    "gather take": Movement(shapes=lambda op: [op.shape("index")]),
    "masked_select": Movement(shapes=lambda _: [(None,)]),
    "nonzero argwhere": OpKind(shapes=_nonzero, dtype="int64"),
    """copy setitem index_put index_put_impl index_copy index_add index_fill scatter scatter_add
    scatter_reduce slice_scatter select_scatter""": SameShape(category=Category.MOVEMENT),
    "expand expand_copy broadcast_to": Expand(_SIZE),
    "expand_as": Expand(shape_like("other")),
    "broadcast_tensors": Movement(
        shapes=lambda op: [broadcast(map(op.shape, op.given()))] * len(op.given()),
        dtype=lambda op: [op.tensor(each).dtype for each in op.given()],
    ),
    "meshgrid": Movement(shapes=_grid),
    "repeat tile": Tile(arg("repeats dims")),
    "repeat_interleave": Movement(shapes=_repeated),
    "as_strided as_strided_copy": Movement(shapes=lambda op: [op.sizes(_SIZE)]),
    "unfold unfold_copy": Movement(
        shapes=lambda op: _UNFOLD.output_shapes(op) if is_given(op, "kernel_size") else _windows(op)
    ),
    "im2col": _UNFOLD,
    "col2im fold": Fold(arg("kernel_size"), arg("output_size")),
    """pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d pad_circular""": Pad(
        arg("pad padding"),
        lambda op: range(-1, -1 - len(op.sizes(arg("pad padding"))) // 2, -1),
        paired=True,
    ),
    "pixel_shuffle": DepthToSpace(arg("upscale_factor"), channel_axis=-3),
    "pixel_unshuffle": DepthToSpace(arg("downscale_factor"), True, channel_axis=-3),
    """interpolate upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest_exact1d
    upsample_nearest_exact2d upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_bilinear2d_aa upsample_bicubic2d upsample_bicubic2d_aa upsample_trilinear3d""": Resize(
        arg("output_size size", ()), arg("scale_factors scale_factor")
    ),
    "grid_sample grid_sampler grid_sampler_2d grid_sampler_3d": Movement(
        shapes=lambda op: [(*op.shape(0)[:2], *op.shape(1)[1:-1])]
    ),
    "take_along_dim": Movement(shapes=_picked_along),
    "diagonal diagonal_copy": Movement(shapes=_diagonal),
    "masked_scatter": Movement(shapes=lambda op: [broadcast([op.shape(0), op.shape(1)])]),
    "diff": OpKind(shapes=_differences, dtype=promoted),
    "bucketize": SameShape(dtype=lambda op: "int32" if op.flag(arg("out_int32", 0)) else "int64"),
    "diag_embed": Movement(shapes=_on_diagonal),
    "diag": Movement(shapes=lambda op: _on_diagonal(op) if op.rank(0) == 1 else _diagonal(op)),
    "vstack row_stack": _piled(0),
    "hstack": _piled(1),
    "dstack": _piled(2),
    "kron": OpKind(shapes=_kronecker, dtype=promoted),
    "max_unpool2d max_unpool3d": Movement(shapes=_unpooled),
    "multinomial": OpKind(
        shapes=lambda op: [(*op.shape(0)[:-1], op.size(arg("num_samples")))], dtype="int64"
    ),
    "getitem from_numpy": Other(category=Category.MOVEMENT),
    **_poolings(1),
    **_poolings(2),
    **_poolings(3),
    "embedding": Embedding(data=lambda op: "indices" if op.has("indices") else 0, weight="weight"),
    "quantized::embedding_byte quantized::embedding_4bit": Embedding(
        data="indices", weight="weight", dtype="float32"
    ),
    """embedding_bag embedding_bag_forward_only quantized::embedding_bag_byte
    quantized::embedding_bag_4bit""": Other(
        category=Category.EMBEDDING, shapes=_bags, dtype=_bag_dtypes
    ),
    "one_hot": OneHot(arg("num_classes", -1), dtype="int64"),
    "size sym_size": lambda op: SizeOf(arg("dim")) if is_given(op, "dim") else ShapeOf(),
    "shape_as_tensor": ShapeOf(),
    "numel sym_numel": SizeOf(),
    "sym_stride sym_storage_offset": OpKind(category=Category.SHAPE, dtype="int64"),
    "zeros": Fill(_SIZE, 0, dtype=arg("dtype", "float32")),
    "ones": Fill(_SIZE, 1, dtype=arg("dtype", "float32")),
    "empty empty_strided rand randn": Fill(_SIZE, dtype=arg("dtype", "float32")),
    "randint": Fill(_SIZE, dtype=arg("dtype", "int64")),
    "full": Fill(_SIZE, arg("fill_value"), dtype=_dtype_of_numbers("fill_value")),
    "scalar_tensor": Fill((), arg("s"), dtype=arg("dtype", "float32")),
    "eye": Fill(lambda op: (op.size(arg("n")), op.size(arg("m n"))), dtype=arg("dtype", "float32")),
    "linspace logspace": Fill(arg("steps"), dtype=arg("dtype", "float32")),
    "randperm": Fill(arg("n"), dtype=arg("dtype", "int64")),
    "hann_window hamming_window": Fill(arg("window_length"), dtype=arg("dtype", "float32")),
    "arange": Range(
        arg("start", 0), arg("end"), arg("step", 1), dtype=_dtype_of_numbers("start", "end", "step")
    ),
    "zeros_like ones_like empty_like full_like rand_like randn_like randint_like": Fill(
        shape_like(0), category=Category.SHAPE, dtype=_OWN_DTYPE
    ),
    "new_zeros new_ones new_empty new_full": Fill(_SIZE, category=Category.SHAPE, dtype=_OWN_DTYPE),
}
