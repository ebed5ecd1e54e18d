"""A file's tables as plain records. Fields are asked for by their slots in TFLite's schema."""

from __future__ import annotations

from typing import NamedTuple

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Attr, Tensor
from exporter.ir.tensors import PREVIEW_ELEMENTS, shape_of
from exporter.readers.tflite.options import dtype_name, op_name, read_options
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.flatbuffer import Table, pick, root_table
from exporter.readers.toolkit.literals import packed_tensor

_LARGEST_RANK = 254


class TensorInfo(NamedTuple):
    """One tensor of a subgraph."""

    name: str
    type: Tensor
    """With the values of a small constant."""
    buffer: int | None
    """Where its content is, if it is a constant."""
    attrs: dict[str, Attr]
    """How it is quantised or compressed."""


class Operator(NamedTuple):
    """An operator, whose operands and results are indices of tensors."""

    op: str
    operands: tuple[int, ...]
    results: tuple[int, ...]
    options: dict[str, Attr]


class Subgraph(NamedTuple):
    """Operators in the order in which they run."""

    name: str
    tensors: list[TensorInfo]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: list[Operator]


class Signature(NamedTuple):
    """A subgraph to run, with the names of its input and output tensors."""

    subgraph: int
    inputs: dict[int, str]
    outputs: dict[int, str]


def parse(file: ModelFile) -> tuple[list[Subgraph], dict[str, Signature]]:
    """Return a model's subgraphs, and its signatures by name."""
    model = root_table(file.data)
    # An operator's code is in either of two fields, of which the older is too small for new ones.
    ops = [op_name(max(t.number(0, "b"), t.number(3, "i")), t.text(1)) for t in model.tables(1)]
    buffers, subgraphs, count = model.tables(4), [], 0
    for index, table in enumerate(model.tables(2)):
        tensors, operators = table.tables(0), table.tables(3)
        limits.NODES.check(count := count + len(operators))
        # Before files said which tensors have a rank, an empty shape was always a scalar's.
        states_ranks = any(each.number(8, "?") for each in tensors)
        subgraph = Subgraph(
            table.text(4) or f"subgraph {index}",
            [_tensor(each, buffers, states_ranks, file) for each in tensors],
            table.numbers(1, "i"),
            table.numbers(2, "i"),
            [_operator(each, ops, file) for each in operators],
        )
        subgraphs.append(subgraph)
    return subgraphs, {
        each.text(2): Signature(each.number(4, "I"), _names(each.tables(0)), _names(each.tables(1)))
        for each in model.tables(7)
    }


def _names(tensors: list[Table]) -> dict[int, str]:
    return {each.number(1, "I"): each.text(0) for each in tensors}


def _operator(table: Table, ops: list[str], file: ModelFile) -> Operator:
    op = pick(ops, table.number(0, "I"), "operator code")
    return Operator(op, table.numbers(1, "i"), table.numbers(2, "i"), read_options(table, file))


def _tensor(table: Table, buffers: list[Table], states_ranks: bool, file: ModelFile) -> TensorInfo:
    dims = table.numbers(7, "i") or table.numbers(0, "i")
    if len(dims) > _LARGEST_RANK:
        raise MalformedError(f"a tensor claims {len(dims):,} dimensions")
    shape = shape_of(dims) if dims or table.number(8, "?") or not states_ranks else None
    dtype, index, attrs = dtype_name(table.number(1, "b")), table.number(2, "I"), {}
    if quantization := table.table(4):
        attrs = {f"quantization_{key}": attr for key, attr in _quantization(quantization).items()}
    is_constant = index and not table.number(5, "?")
    start, size = content_of(pick(buffers, index, "buffer"), file) if is_constant else (0, 0)
    if size and table.has(6):  # It is sparse.
        attrs["stored_bytes"] = size
    elif size:
        content = packed_tensor(dtype, shape, size, lambda: file.data[start : start + size])
        return TensorInfo(table.text(3), content, index, attrs)
    return TensorInfo(table.text(3), Tensor(dtype, shape), index if size else None, attrs)


def content_of(buffer: Table, file: ModelFile) -> tuple[int, int]:
    """Return where the data starts, and its size. In a model of over 2 GB it follows the tables."""
    start, size = buffer.number(1, "Q"), buffer.number(2, "Q")
    if start <= 1 or not size:
        return buffer.span(0)
    if start + size > len(file.data):
        raise MalformedError("its weights run past the end")
    return start, size


def _quantization(table: Table) -> dict[str, Attr]:
    """Return a scale and a zero point or, where each channel has its own, lists of them."""
    _, count = table.span(2, 4)
    attrs: dict[str, Attr] = {}
    if count > PREVIEW_ELEMENTS:
        attrs["scale"] = Tensor("float32", (count,))
        attrs["zero_point"] = Tensor("int64", table.span(3, 8)[1:])
    elif count:
        lists = {"scale": table.numbers(2, "f"), "zero_point": table.numbers(3, "q")}
        attrs = {key: items[0] if len(items) == 1 else items for key, items in lists.items()}
    return attrs | {"dimension": table.number(6, "i")} if count > 1 else attrs
