"""Shapes for a file: from the sizes that the user gives its inputs, through its table of ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from exporter.errors import UnknownShapeWarning, UsageError
from exporter.ir import Dim, Graph, Node, NodeKind, Shape, Tensor, Value, dims
from exporter.ir.tensors import format_shape
from exporter.ir.text import name_some, printable
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import warn_of_unknown_shapes

if TYPE_CHECKING:
    from exporter.ops import OpTable


Feeds = Mapping[str, Sequence[Value]]
_MOST_EXPLAINED = 100


class UnfitInputsError(UsageError):
    """The user's inputs are not those of the file."""


def infer_shapes(graph: Graph, table: OpTable, request: Request, fed: Feeds | None = None) -> None:
    """Fill in all that can be known of a file's graph, in place, and warn of the rest.

    A reader that calls this sets `takes_inputs`. `fed` names the outputs of ops that load data,
    which the user can size like inputs.
    """
    from exporter.ops import infer_types

    size_inputs(graph, request, fed)
    infer_types(graph, table)
    loaders = {value.producer for values in (fed or {}).values() for value in values}
    warn_of_gaps(graph, table, request, fed, lambda node: node not in loaders)


def warn_of_gaps(
    graph: Graph,
    table: OpTable,
    request: Request,
    fed: Feeds | None = None,
    has_shapes: Callable[[Node], bool] = bool,
) -> None:
    """Name the inputs that have no sizes, and the ops at which our knowledge of shapes ends.

    `has_shapes` tells the ops of which shapes are expected.
    """
    unsized = [node.name for node in graph.inputs if node.outputs[0].shape is None]
    for name, values in (fed or {}).items():
        if any(value.shape is None or None in value.shape for value in values):
            unsized.append(name)
    if unsized:
        request.warn(
            UnknownShapeWarning(
                f"The file has no sizes for {name_some(unsized)}. Give them with inputs=, or with "
                f"--input {printable(unsized[0])}=1x3x224x224."
            )
        )
    dead_ends = [node for node in graph.walk() if _is_dead_end(node) and has_shapes(node)]
    reasons = list(dict.fromkeys(map(table.why_unknown, dead_ends[:_MOST_EXPLAINED])))[:3]
    remedy = printable(f"{'. '.join(reasons)}. The shapes that follow are unknown too.")
    warn_of_unknown_shapes(dead_ends, request, remedy)


def _is_dead_end(node: Node) -> bool:
    """Tell an op at which knowledge ends: all its operands have a rank, but no output has."""
    return (
        node.kind is NodeKind.OP
        and bool(node.outputs)
        and all(value.shape is None for value in node.outputs)
        and all(v.shape is not None or v.producer.kind.is_weight for v in node.inputs if v)
    )


def size_inputs(graph: Graph, request: Request, fed: Feeds | None = None) -> None:
    """Give a graph's inputs the user's sizes, and so each symbol that they settle, in place."""
    values = {**{node.name: node.outputs[:1] for node in graph.inputs}, **(fed or {})}
    given = given_inputs(request, list(values))
    if not given:
        return
    ops = (node for node in graph.walk() if node.kind is NodeKind.OP)
    is_fixed = any(value.shape for node in ops for value in node.outputs)
    sizes = bound_symbols({name: values[name][0].shape for name in given}, given, is_fixed)
    for name, tensor in given.items():
        for value in values[name]:
            value.dtype, value.shape = value.dtype or tensor.dtype, tensor.shape
    if not sizes:
        return
    for node in graph.walk():
        for value in node.outputs:
            if value.shape:
                value.shape = tuple(dims.as_size(dims.bind(dim, sizes)) for dim in value.shape)


def bound_symbols(
    stated: Mapping[str, Shape], given: Mapping[str, Tensor], is_fixed: bool = True
) -> dict[str, Dim]:
    """Return what the user's inputs make of the symbols in the shapes that a file states for them.

    If the file `is_fixed`, the numbers in those shapes cannot be changed.
    """
    sizes: dict[str, Dim] = {}
    for name, tensor in given.items():
        if is_fixed:
            _check_fit(name, stated[name], tensor.shape or ())
        for old, new in zip(stated[name] or (), tensor.shape or (), strict=False):
            if isinstance(old, str) and sizes.setdefault(old, new) != new:
                raise UnfitInputsError(
                    f"The inputs give {old!r} two sizes, {sizes[old]} and {new}."
                )
    return sizes


def given_inputs(request: Request, names: list[str]) -> dict[str, Tensor]:
    """Return the type of each input that the user describes, by its name in the file."""
    return {name: described(name, each) for name, each in given_examples(request, names).items()}


def given_examples(request: Request, names: list[str]) -> dict[str, Any]:
    """Return what the user gives for each input, as it is."""
    inputs, named = request.inputs, dict(request.kwargs or {})
    if isinstance(inputs, Mapping):
        named = {**inputs, **named}
        inputs = None
    is_several = type(inputs) is tuple and not _is_shape(inputs)
    positional = () if inputs is None else inputs if is_several else (inputs,)
    listed = f"Its inputs are {name_some(names)}." if names else "It has no inputs."
    if len(positional) > len(names):
        raise UnfitInputsError(f"The model does not take {len(positional)} inputs. {listed}")
    for name in named:
        if name not in names:
            raise UnfitInputsError(f"The model has no input {name!r}. {listed}")
    return dict(zip(names, positional, strict=False)) | named


def _is_shape(example: Any) -> bool:
    return isinstance(example, tuple | list) and all(
        size is None or isinstance(size, int | str) for size in example
    )


def described(name: str, example: Any) -> Tensor:
    """Take a shape, or any framework's tensor."""
    shape = tuple(example.shape) if hasattr(example, "shape") else example
    if not _is_shape(shape) or any(size != dims.as_size(size) for size in shape):
        raise UnfitInputsError(
            f"The input {name!r} must be an array or a shape such as (1, 3, 224, 224), "
            f"not {repr(example)[:40]}."
        )
    dtype = getattr(example, "dtype", "float32")
    return Tensor(str(getattr(dtype, "name", dtype)).rpartition(".")[2], tuple(shape))


def _check_fit(name: str, old: Shape, new: tuple[Dim, ...]) -> None:
    """Refuse to change a size from which the file's other shapes were worked out."""
    if old is not None and (
        len(old) != len(new)
        or any(isinstance(a, int) and a != b for a, b in zip(old, new, strict=True))
    ):
        raise UnfitInputsError(
            f"The file fixes {name!r} as {format_shape(old)}, so it cannot be {format_shape(new)}. "
            "Give sizes only in the place of those that are open, or save the model again."
        )
