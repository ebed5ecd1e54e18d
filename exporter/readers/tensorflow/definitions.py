"""TensorFlow's definitions of its ops, which give each node its ports."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from tensorboard.compat.proto.op_def_pb2 import OpList

from exporter.errors import MalformedError
from exporter.ir import Attr, DTypeAttr, NodeKind
from exporter.readers.tensorflow.attrs import read_attr, read_dtype

TABLE_FILE = "ops.binpb"
"""An `OpList` of every op's ports, written by `scripts/list_tensorflow_ops.py`."""

MOST_PORTS = 1 << 17

KINDS = {
    **dict.fromkeys(("Placeholder", "PlaceholderV2", "_Arg"), NodeKind.INPUT),
    **dict.fromkeys(("Variable", "VariableV2", "VarHandleOp"), NodeKind.PARAMETER),
    **dict.fromkeys(("Const", "HostConst"), NodeKind.CONSTANT),
}


class Port(NamedTuple):
    """One tensor of an op's argument, which may be a list."""

    name: str
    """`arg`, or `arg:index` in a list."""
    dtype: str | None


@cache
def known_ops() -> dict[str, Any]:
    """Return the `OpDef` of each of TensorFlow's own ops."""
    table = OpList.FromString(files(__package__).joinpath(TABLE_FILE).read_bytes())
    return {op.name: op for op in table.op}


def ports(op_def: Any, args: Iterable[Any], attrs: Mapping[str, Attr]) -> list[Port] | None:
    """Return the ports of an op's input or output arguments; `None` if `attrs` do not say."""
    defaults = {each.name: read_attr(each.default_value) for each in op_def.attr}
    settings = {**defaults, **attrs}
    found: list[Port] = []
    for arg in args:
        dtypes = [read_dtype(arg.type) or _dtype(settings.get(arg.type_attr))]
        if arg.number_attr:
            count = settings.get(arg.number_attr)
            if not isinstance(count, int):
                return None
            if len(found) + count > MOST_PORTS:
                raise MalformedError(f"a node of type {op_def.name!r} claims {count:,} ports")
            dtypes *= max(count, 0)
        elif arg.type_list_attr:
            listed = settings.get(arg.type_list_attr)
            if not isinstance(listed, tuple):
                return None
            dtypes = list(map(_dtype, listed))
        is_list = arg.number_attr or arg.type_list_attr
        for index, dtype in enumerate(dtypes):
            name = f"{arg.name}:{index}" if is_list else arg.name
            found.append(Port(name, f"{dtype}_ref" if dtype and arg.is_ref else dtype))
    return found


def _dtype(attr: Attr) -> str | None:
    return attr.dtype if isinstance(attr, DTypeAttr) else None
