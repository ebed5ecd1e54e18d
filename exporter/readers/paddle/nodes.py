"""Makes the nodes of ops, weights and literals, in both kinds of program."""

from __future__ import annotations

from collections.abc import Mapping

from exporter.errors import MalformedError
from exporter.ir import Attr, GraphBuilder, Node, NodeKind, Tensor, Value
from exporter.ir.tensors import Scalar, element_count, is_small
from exporter.readers.paddle.ops import TABLE, base_type, is_pir
from exporter.readers.toolkit.scopes import split_path

_INTERNAL_ATTRS = """op_callstack op_namescope struct_name op_role op_role_var op_device place
    stop_gradient persistable with_quant_attr place_type force_cpu use_cudnn use_mkldnn use_onednn
    use_quantizer mkldnn_data_type onednn_data_type force_fp32_output exhaustive_search
    workspace_size_MB Scale_in Scale_out Scale_x Scale_y Scale_weights Scale_in_eltwise origin_id
    op_dist_attr chunk_id"""
INTERNAL_ATTRS = frozenset(_INTERNAL_ATTRS.split())

_LITERALS = ("fill_constant", "full", "full_int_array", "assign_value")
_LITERAL_ATTRS = ("value", "values", "fp32_values", "int32_values", "int64_values", "bool_values")

ROLE = "op_role"
FORWARD, BACKWARD, OPTIMIZER = "forward", "backward", "optimizer"
_ROLE_BITS = {1: BACKWARD, 2: OPTIMIZER, 16: OPTIMIZER}  # 16 is the learning rate's schedule.


def add_op(builder: GraphBuilder, op_type: str, attrs: Mapping[str, Attr]) -> Node:
    """Add an op, in the scope and with the role that its attributes record."""
    if not (name := base_type(op_type)):
        raise MalformedError("an op has no type")
    recorded = attrs.get("struct_name", attrs.get("op_namescope"))
    scope = split_path(f"{recorded}/.")[0] if isinstance(recorded, str) else ()
    settings = {key: value for key, value in attrs.items() if key not in INTERNAL_ATTRS}
    node = builder.node(op_type, "", scope, attrs=settings)
    node.name, node.category = name if is_pir(node) else "", TABLE.category(TABLE.key(node))
    if isinstance(bits := attrs.get(ROLE), int):
        for bit, role in _ROLE_BITS.items():
            if bits & bit:
                node.attrs[ROLE] = role
    if isinstance(device := attrs.get("op_device"), str):
        node.device = device or None
    return node


def add_weight(
    builder: GraphBuilder, name: str, kind: NodeKind, tensor: Tensor, trainable: bool | None = None
) -> Value:
    """Add a parameter or a buffer under its variable's name."""
    if kind is NodeKind.PARAMETER:
        value = builder.parameter(name, tensor.dtype, tensor.shape, trainable=trainable)
    else:
        value = builder.buffer(name, tensor.dtype, tensor.shape)
    value.name = name
    return value


def mark_literal(node: Node) -> None:
    """Make a constant of an op that only spells one out."""
    if base_type(node.op) not in _LITERALS or any(node.inputs) or len(node.outputs) != 1:
        return
    output = node.outputs[0]
    stored = [node.attrs.pop(key) for key in _LITERAL_ATTRS if key in node.attrs]
    given = next((each for each in stored if each != ()), ())
    count = element_count(output.shape)
    values = None
    if count is not None and is_small(output.shape):
        values = _as_dtype(given if isinstance(given, tuple) else (given,) * count, output.dtype)
    elif not isinstance(given, tuple):
        node.attrs["fill"] = given
    for key in ("shape", "dtype"):
        node.attrs.pop(key, None)
    node.attrs["value"] = Tensor(
        output.dtype, output.shape, values if values and len(values) == count else None
    )
    node.kind, node.inputs, node.input_names = NodeKind.CONSTANT, [], ()


def _as_dtype(items: tuple[Attr, ...], dtype: str | None) -> tuple[Scalar, ...]:
    """Undo Paddle's habit of storing every fill value as a float."""
    numbers = [each for each in items if isinstance(each, int | float)]
    if dtype == "bool":
        return tuple(map(bool, numbers))
    if "int" in (dtype or ""):
        return tuple(int(each) for each in numbers if float(each).is_integer())
    return tuple(numbers)
