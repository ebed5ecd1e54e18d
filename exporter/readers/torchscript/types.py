"""What is known of a value of the graph, and which overload of an op takes such values."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import NamedTuple

from exporter.ir import Dim, Shape, Tensor
from exporter.ir.tensors import without_anonymous
from exporter.ops import UNKNOWN, join
from exporter.readers.aten.ops.signatures import Signature, signatures_of

SCALARS = {"int": "int64", "float": "float64", "bool": "bool", "str": "string"}
"""The dtype that shows each of Python's types."""
_WIDER = {"int": ("float", "number", "int[]"), "float": ("number",), "bool": ("number", "int")}


class Type(NamedTuple):
    """A type of TorchScript, with the sizes that are known."""

    name: str
    """As in a `Signature`, or `None`. That of a list ends in `[]`."""
    tensor: Tensor | None = None
    """For a list, what holds for each element. `None` if there is nothing to say it of."""
    length: Dim = None
    is_optional: bool = False

    @property
    def is_list(self) -> bool:
        """Tell a list."""
        return self.name.endswith("[]")

    def shown(self) -> tuple[str | None, Shape]:
        """Return the dtype and shape for the graph, in which a list is the stack of its items."""
        tensor = self.tensor or UNKNOWN
        if self.is_list and tensor.shape is not None:
            return tensor.dtype, without_anonymous((self.length, *tensor.shape))
        return tensor.dtype, without_anonymous(tensor.shape)


def named(name: str) -> Type:
    """Return a type of which only the name is known."""
    dtype = SCALARS.get(name.removesuffix("[]"))
    return Type(name, Tensor(dtype, ()) if dtype else UNKNOWN, is_optional=name == "any")


def declared(annotation: ast.expr | None) -> Type:
    """Return the type that an annotation names."""
    match annotation:
        case ast.Name(name) if name in (*SCALARS, "Tensor", "number"):
            return named(name)
        case ast.Subscript(ast.Name("Optional"), inner):
            return declared(inner)._replace(is_optional=True)
        case ast.Subscript(ast.Name("List"), inner):
            return named(f"{declared(inner).name}[]")
        case ast.Subscript(ast.Name("Tuple" | "Dict")):
            return Type("any", UNKNOWN)
    return named("any")


def merged(first: Type, second: Type) -> Type:
    """Return what holds for a value that has the one type or the other."""
    for one, other in ((first, second), (second, first)):
        if one.name == "None":
            return other._replace(is_optional=True)
    names = {first.name, second.name} - {"[]"} or {"[]"}
    tensors = [each.tensor for each in (first, second) if each.tensor]
    return Type(
        names.pop() if len(names) == 1 else "any",
        join(tensors[0], tensors[-1]) if tensors else None,
        first.length if first.length == second.length else None,
        first.is_optional or second.is_optional,
    )


@lru_cache(maxsize=4096)
def overload(op: str, types: tuple[str, ...], keywords: tuple[str, ...]) -> Signature | None:
    """Return the signature that fits a call best. Older files may fit none exactly."""

    def misfit(signature: Signature) -> tuple[int, int]:
        arguments, rest = signature.arguments, signature.arguments[len(types) :]
        faults = max(len(types) - len(arguments), 0)
        faults += sum(not each.has_default and each.name not in keywords for each in rest)
        faults += len(set(keywords) - {"out", *(each.name for each in rest)})
        distances = [_distance(a, b.type) for a, b in zip(types, arguments, strict=False)]
        return faults + distances.count(3), sum(distances)

    return min(signatures_of(op), key=misfit, default=None)


def _distance(given: str, wanted: str) -> int:
    """Return 0 for the same type, and 3 for one that cannot be passed."""
    if given == wanted:
        return 0
    if given.endswith("[]") and wanted.endswith("[]"):
        return 1 if given == "[]" else _distance(given[:-2], wanted[:-2])
    if wanted in _WIDER.get(given, ()) or (given, wanted) == ("any", "Tensor"):
        return 1
    return 2 if "any" in (given, wanted) or given in ("None", "number") else 3
