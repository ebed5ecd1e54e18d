"""The ops of pnnx's own files, which are PyTorch's and state their shapes."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

from exporter import ops
from exporter.ir import Category
from exporter.ops import Op, attr

PYTORCH_OP = re.compile(r"(nn|F|torch|Tensor)\.[\w.]+")
_ALIASES = {"rnn": "rnntanh", "upsample": "interpolate", "identity": "alias", "zeropad": "pad"}
_ALIASES |= dict.fromkeys(("constantpad", "reflectionpad", "replicationpad"), "pad")


def _attention(op: Op) -> ops.OpKind:
    """Take the keys and the values from the last input that is not a mask, if there are fewer."""
    count = sum(bool(re.fullmatch(r"input\d?|query|key|value", x)) for x in op.node.input_names)
    key, value = min(1, count - 1), min(2, count - 1)
    return ops.Attention(
        key,
        -2 if op.flag(attr("batch_first", False)) else 0,
        extra_keys=op.flag(attr("add_bias_kv", False)) + op.flag(attr("add_zero_attn", False)),
        projections=[f"(in0 + in{key} + in{value} + out0) * out0[-1]"],
    )


def _as_in_pytorch(op: Op) -> ops.OpKind | None:
    """Look up a module, a function or a method, whatever its case and its rank."""
    name = op.node.op.partition(".")[2].replace(".", "").replace("_", "").lower()
    rankless = re.sub(r"\dd$", "", name)
    entry = _entries().get(_ALIASES.get(rankless, name)) or _entries().get(rankless)
    kind = entry if entry is None or isinstance(entry, ops.OpKind) else entry(op)
    return kind and replace(kind, shapes=lambda _: ())


@cache
def _entries() -> dict[str, ops.Entry]:
    from exporter.readers.aten.ops.table import TABLE

    return {name.replace("_", "").lower(): x for name, x in reversed(TABLE.entries.items())}


ENTRIES: dict[str, ops.Entry] = {
    "pnnx.Expression": ops.Other(category=Category.ELEMENTWISE),
    "pnnx.Attribute prim::TupleConstruct": ops.Movement(),
    "nn.MultiheadAttention": _attention,
    "pytorch": _as_in_pytorch,
}
