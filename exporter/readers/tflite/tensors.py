"""What a file says of each tensor: its name, type and quantisation, and a few values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from exporter.ir import Attr, Shape, Tensor
from exporter.ir.tensors import PREVIEW_ELEMENTS, shape_of
from exporter.readers.tflite.compat import tflite
from exporter.readers.tflite.vectors import Vectors, enum_names, pick
from exporter.readers.toolkit.literals import packed_tensor

_DTYPES = {
    19: "INT2",  # These four are newer than the schema package.
    20: "UINT4",
    21: "FLOAT8_E4M3FN",
    22: "FLOAT8_E5M2",
    **enum_names(tflite.TensorType),
}
_LARGEST_RANK = 254


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """One tensor of a subgraph."""

    name: str
    dtype: str
    shape: Shape
    quantization: dict[str, Attr]
    buffer: int
    content: Tensor | None
    """What is stored for it, if it is a constant."""


def dtype_name(code: int) -> str:
    """Return the name of a `TensorType`."""
    return _DTYPES[code].lower() if code in _DTYPES else f"unknown({code})"


def read_tensors(
    subgraph: Any, buffers: list[Any], vectors: Vectors, file_size: int
) -> list[TensorInfo]:
    """Describe a subgraph's tensors."""
    tables = vectors.items(subgraph, "Tensors")
    # Before files said which tensors have a rank, an empty shape was always a scalar's.
    states_ranks = any(table.HasRank() for table in tables)
    found = []
    for table in tables:
        dims = vectors.items(table, "ShapeSignature") or vectors.items(table, "Shape")
        if len(dims) > _LARGEST_RANK:
            raise ValueError(f"a tensor claims {len(dims):,} dimensions")
        shape = shape_of(dims) if dims or table.HasRank() or not states_ranks else None
        dtype, index = dtype_name(table.Type()), table.Buffer()
        content = None
        if index and not table.IsVariable():
            content = _content(pick(buffers, index, "buffer"), dtype, shape, file_size)
        if content and table.Sparsity():
            content = Tensor(dtype, shape)
        quantization = _quantization(table.Quantization(), vectors)
        name = vectors.text(table.Name())
        found.append(TensorInfo(name, dtype, shape, quantization, index, content))
    return found


def _content(buffer: Any, dtype: str, shape: Shape, file_size: int) -> Tensor | None:
    """Touch only the ends of the data. In a model of over 2 GB it follows the FlatBuffer."""
    if buffer.Offset() > 1 and buffer.Size():
        if buffer.Offset() + buffer.Size() > file_size:
            raise ValueError("its weights run past the end")
        return Tensor(dtype, shape)
    size = buffer.DataLength()
    if not size:
        return None
    buffer.Data(size - 1)  # Raises if the file was cut short.
    return packed_tensor(dtype, shape, size, lambda: bytes(map(buffer.Data, range(size))))


def _quantization(table: Any, vectors: Vectors) -> dict[str, Attr]:
    """Return a scale and a zero point or, where each channel has its own, lists of them."""
    count = table.ScaleLength() if table else 0
    if count > PREVIEW_ELEMENTS:
        attrs: dict[str, Attr] = {
            "scale": Tensor("float32", (count,)),
            "zero_point": Tensor("int64", (table.ZeroPointLength(),)),
        }
    elif count:
        lists = {
            "scale": vectors.items(table, "Scale"),
            "zero_point": vectors.items(table, "ZeroPoint"),
        }
        attrs = {key: items[0] if len(items) == 1 else tuple(items) for key, items in lists.items()}
    else:
        return {}
    if count > 1:
        attrs["dimension"] = table.QuantizedDimension()
    return {f"quantization_{key}": attr for key, attr in attrs.items()}
