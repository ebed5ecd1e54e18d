"""The pieces of an exported program's JSON: arguments, tensor types and structures."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from exporter.ir import Attr, Dim, DTypeAttr, FunctionAttr, Scope, Shape
from exporter.ir.tensors import PREVIEW_ELEMENTS
from exporter.readers.aten.aliasing import Region
from exporter.readers.aten.fx_metadata import with_unique_leaf
from exporter.readers.aten.vocabulary import op_type

Json = Any

_DTYPES = {
    1: "uint8",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "float16",
    7: "float32",
    8: "float64",
    9: "complex32",
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: "bfloat16",
    28: "uint16",
    29: "float8_e4m3fn",
    30: "float8_e5m2",
    31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
    34: "uint32",
    35: "uint64",
}
_SPARSE_LAYOUTS = range(1, 6)
_ENUMS = {
    "as_layout": {1: "sparse_coo", 2: "sparse_csr", 3: "sparse_csc", 7: "strided"},
    "as_memory_format": {
        1: "contiguous_format",
        2: "channels_last",
        3: "channels_last_3d",
        4: "preserve_format",
    },
}
_SCALARS = {"sym_int_values": "int64", "sym_bool_values": "bool", "sym_float_values": "float64"}
_INFIX = {"Add": " + ", "Mul": "*", "FloorDiv": "//", "Mod": "%", "PythonMod": "%", "Pow": "**"}
_LONGEST_EXPRESSION = 2000


def names_in(argument: Json) -> Iterator[str]:
    """Yield the names of the tensors and symbolic numbers in an argument."""
    if isinstance(argument, list):
        for member in argument:
            yield from names_in(member)
    elif isinstance(argument, dict) and not {"as_graph", "as_custom_obj"} & argument.keys():
        name = argument.get("name", argument.get("as_name"))
        yield from [name] if isinstance(name, str) else names_in(list(argument.values()))


def is_setting(argument: Json) -> bool:
    """Tell whether an argument says anything that its edges do not."""
    (kind,) = argument
    return kind not in ("as_none", "as_graph") and "tensor" not in kind


def attr_of(argument: Json, kind: str = "") -> Attr:
    """Return a setting as an attribute."""
    if isinstance(argument, list):
        if len(argument) > PREVIEW_ELEMENTS:
            return f"{len(argument)} values"
        return tuple(attr_of(member, kind) for member in argument)
    if kind == "as_device":
        return ":".join(str(part) for part in argument.values() if part is not None)
    if kind == "as_complex":
        return complex(float(argument["real"]), float(argument["imag"]))
    if isinstance(argument, dict):
        if len(argument) != 1 or kind == "as_string_to_argument":
            return json.dumps(argument)
        ((kind, inner),) = argument.items()
        return attr_of(inner, kind)
    if kind == "as_scalar_type":
        return DTypeAttr(_dtype(argument))
    if kind == "as_operator":
        return FunctionAttr(target_op(argument))
    if kind in _ENUMS:
        return _ENUMS[kind].get(argument, str(argument))
    return float(argument) if "float" in kind and argument is not None else argument


def target_op(target: str) -> str:
    """Return the op in `torch.ops.aten.add.Tensor`, or in a Python function's full name."""
    parts = target.split(".")
    return op_type(f"{parts[2]}::{parts[3]}") if parts[:2] == ["torch", "ops"] else parts[-1]


def module_stack(metadata: Json) -> list[tuple[str, str, str]]:
    """Return the key, path and class of each module that a node ran in."""
    levels = filter(None, metadata.get("nn_module_stack", "").split(";"))
    fields = (re.split(r",(?! )", level) for level in levels)  # A slice in a path has ", ".
    stack = [(each[0], each[1], each[-1]) for each in fields]
    call_name, _, called = metadata.get("source_fn_stack", "").rpartition(";")[2].partition(",")
    return with_unique_leaf(stack, call_name) if stack and stack[-1][2] == called else stack


def type_in(graph: Json, name: str) -> tuple[str | None, Shape]:
    """Return the dtype and shape of one of a graph's values."""
    if meta := graph["tensor_values"].get(name):
        return _dtype(meta["dtype"]), tuple(map(_dim, meta["sizes"]))
    for table, dtype in _SCALARS.items():
        if name in graph.get(table, ()):
            return dtype, ()
    return None, None


def is_sparse(graph: Json, name: str) -> bool:
    """Tell a tensor that stores only some of its elements."""
    layout = (graph["tensor_values"].get(name) or {}).get("layout")
    return layout in _SPARSE_LAYOUTS


def region_in(graph: Json, name: str) -> Region | None:
    """Return the part of its storage that a tensor covers, in elements, unless it is symbolic."""
    meta = graph["tensor_values"].get(name)
    if not meta:
        return None
    start, *numbers = (
        each.get("as_int") for each in (meta["storage_offset"], *meta["sizes"], *meta["strides"])
    )
    if start is None or None in numbers:
        return None
    rank = len(meta["sizes"])
    return Region(start, tuple(numbers[:rank]), tuple(numbers[rank:]), 1)


def leaf_paths(spec: Json, tuples: Mapping[str, Json], path: Scope = ()) -> Iterator[Scope]:
    """Yield the path of each leaf in a serialized pytree. `tuples` has named tuples' fields."""
    children = spec["children_spec"]
    if spec["type"] is None:
        yield path
    for key, child in zip(_keys(spec["context"], len(children), tuples), children, strict=True):
        yield from leaf_paths(child, tuples, (*path, key))


def _keys(context: Json, count: int, tuples: Mapping[str, Json]) -> list[str]:
    if isinstance(context, str) and context in tuples:
        context = tuples[context]["field_names"]
    elif isinstance(context, str) and context.startswith("["):
        context = json.loads(context)
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]  # A dataclass lists its fields, and then those that are None.
    is_named = isinstance(context, list) and len(context) == count
    return [str(key) for key in (context if is_named else range(count))]


def _dtype(code: int) -> str:
    return _DTYPES.get(code, f"unknown({code})")


def _dim(size: Json) -> Dim:
    return size["as_int"] if "as_int" in size else _symbol(size["as_expr"]["expr_str"])


@lru_cache(maxsize=1024)
def _symbol(expression: str) -> str | None:
    """Spell SymPy's `Mul(Integer(2), Symbol('s0'))` as `2*s0`, without evaluating it."""
    if len(expression) > _LONGEST_EXPRESSION:
        return None
    return _spell(ast.parse(expression, mode="eval").body)


def _spell(node: ast.expr, outer: str = "") -> str:
    if not isinstance(node, ast.Call):  # Older files have the spelling itself.
        return re.sub(r" (\*\*?|//|%) ", r"\1", ast.unparse(node).strip("'"))
    function = ast.unparse(node.func)
    operands = [_spell(each, function) for each in node.args]
    if function in ("Symbol", "Integer"):
        return operands[0]
    if function not in _INFIX:
        return f"{function}({', '.join(operands)})"
    spelled = _INFIX[function].join(operands)
    return f"({spelled})" if outer in _INFIX and outer != "Add" else spelled
