"""Add the signatures of the installed PyTorch's ops to the list that its readers ship.

Those of older releases stay, since saved models still call them. An op in the list counts as free
unless `exporter/readers/aten/ops/` says otherwise, so read the names that a new release adds.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from exporter.readers.aten.ops import signatures
from exporter.readers.aten.vocabulary import argument_name, op_type
from exporter.readers.pytorch.tracing.operators import own_name

SHIPPED = Path(signatures.__file__).with_name(signatures.LIST_FILE)
_LIBRARIES = ("aten", "prims", "quantized", "quantized_decomposed")
_TYPES = {"SymInt": "int", "SymBool": "bool", "Device": "str"}
_KNOWN_TYPES = ("Tensor", "int", "float", "bool", "str", "number")


def listing() -> str:
    """Return the list, with a line for each overload and for each function that only Python has."""
    __import__("torch.ao.quantization.fx._decomposed")
    lines = {
        line
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.partition("::")[0] in _LIBRARIES
        for line in _line(schema)
    }
    lines.update(SHIPPED.read_text().splitlines())
    listed = {re.split(r"[.(]", line)[0].strip("_") for line in lines}
    overrides = torch.overrides
    functions = [each for group in overrides.get_overridable_functions().values() for each in group]
    names = {own_name(each).strip("_") for each in (*functions, *overrides.get_ignored_functions())}
    return "".join(f"{line}\n" for line in sorted(lines | (names - listed)))


def _line(schema: Any) -> Iterator[str]:
    op = op_type(schema.name)
    if op.startswith(("prims::", "_foreach", "_test")) or "backward" in op:
        yield op.strip("_")  # No saved model calls these with unnamed arguments.
    elif not any(each.is_out for each in schema.arguments):
        arguments = map(_argument, schema.arguments)
        results = " ".join(_type(each.type) for each in schema.returns)
        yield f"{op}.{schema.overload_name}".rstrip(".") + f"({' '.join(arguments)}){results}"


def _argument(argument: Any) -> str:
    before, after = "*" if argument.kwarg_only else "", "=" if argument.has_default_value() else ""
    return f"{before}{argument_name(argument.name)}:{_type(argument.type)}{after}"


def _type(declared: Any) -> str:
    if declared.kind() == "OptionalType":
        return _type(declared.getElementType())
    if declared.kind() == "ListType":
        return _type(declared.getElementType()) + "[]"
    name = _TYPES.get(str(declared), str(declared))
    return name if name in _KNOWN_TYPES else "any"


if __name__ == "__main__":
    SHIPPED.write_text(listing())
