"""Checks that a file's JSON has the types that the converter relies on."""

from __future__ import annotations

from types import NoneType
from typing import Any

from exporter.errors import MalformedError

# A form is a type, a tuple of alternatives, `[form]` for a list, or a dict of its fields' forms.
# There `*` stands for any other field. A field may be absent: reading it then raises `KeyError`.

_NUMBER = (int, float, str)
_SIZE = {"as_int": int, "as_expr": {"expr_str": str}}
_TENSOR = {"dtype": int, "sizes": [_SIZE], "strides": [_SIZE], "storage_offset": _SIZE}
_GRAPH: dict[str, Any] = {}
_ARGUMENT: dict[str, Any] = {
    "as_graph": {"name": str, "graph": _GRAPH},
    "as_device": dict,
    "as_complex": {"*": _NUMBER},
    "as_operator": str,
    "as_float": _NUMBER,
    "as_floats": [_NUMBER],
}
_ARGUMENT["*"] = (_ARGUMENT, [(_ARGUMENT, object)], object)
_NODE = {
    "target": str,
    "inputs": [{"name": str, "arg": _ARGUMENT}],
    "metadata": {"nn_module_stack": str, "source_fn_stack": str, "stack_trace": str},
}
_GRAPH.update(
    nodes=[_NODE],
    tensor_values={"*": _TENSOR | {"requires_grad": bool}},
    sym_int_values=dict,
    sym_bool_values=dict,
    sym_float_values=dict,
)
_STORED = {"arg": {"name": str}, "parameter_name": str, "buffer_name": str}
_CALL = {"in_spec": str, "out_spec": str, "forward_arg_names": ([str], NoneType)}

PROGRAM = {
    "graph_module": {
        "graph": _GRAPH,
        "signature": {
            "input_specs": [{"*": _STORED | {"tensor_constant_name": str}}],
            "output_specs": [{"*": dict}],
        },
        "module_call_graph": [{"signature": (_CALL, NoneType)}],
        "treespec_namedtuple_fields": {"*": {"field_names": list}},
    }
}
WEIGHTS = {"config": dict}
TREE: dict[str, Any] = {}
TREE["children_spec"] = [TREE]


def checked(item: Any, form: Any, name: str) -> Any:
    """Return a piece of JSON if it has a form. The first alternative of its type decides."""
    for each in form if isinstance(form, tuple) else (form,):
        if issubclass(type(item), each if isinstance(each, type) else type(each)):
            if isinstance(each, list):
                for member in item:
                    checked(member, each[0], name)
            elif isinstance(each, dict):
                for key, member in item.items():
                    checked(member, each.get(key, each.get("*", object)), key)
            return item
    raise MalformedError(f"{name[:80]!r} holds a value of the wrong type")
