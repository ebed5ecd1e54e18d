"""ExecuTorch's kernels: ATen's ops under the names of their `out` forms, and some of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from exporter import ops
from exporter.ir import Category, Graph, NodeKind, Work
from exporter.readers.aten.ops import table as aten
from exporter.readers.aten.ops.signatures import signatures_of
from exporter.readers.executorch.values import Slot

DELEGATE, MOVE, JUMP, VIEW = "delegate", "Move", "JumpFalse", "View"
UNDER_JUMP = "under_jump"
"""The attribute of an op that a jump may skip or repeat."""

_QUANTISER = tuple(f"arg{position}" for position in range(3, 16))
"""The ports that follow a Cortex-M kernel's input, weight and bias."""


def _in(namespace: str, names: str) -> str:
    return " ".join(f"{namespace}::{name}" for name in names.split())


def _cortex_convolution(formula: str) -> ops.OpKind:
    return ops.Product(formula, category=Category.CONVOLUTION, settings=_QUANTISER)


@lru_cache(maxsize=1024)
def _plain(op: str) -> str:
    """Return `add` for `aten::add.out`."""
    return op.removeprefix("aten::").partition(".")[0]


def _key(op: str) -> str:
    name = _plain(op).removesuffix("_nhwc")
    return DELEGATE if op.startswith(f"{DELEGATE}:") else aten.table_key(name)


TABLE = ops.OpTable(
    {
        DELEGATE: ops.Uncounted("a delegate is opaque"),
        f"{MOVE} {JUMP}": ops.Control(),
        f"{VIEW} executorch_prim::et_view": ops.View(),
        "executorch_prim::et_copy_index cortex_m::pad llama::update_cache": ops.Movement(),
        _in(
            "executorch_prim",
            """add ceil eq floordiv ge gt le lt mod mul neg round sub sym_float
        sym_int sym_ite sym_max sym_min sym_not truediv trunc""",
        ): ops.Elementwise(),
        _in("dim_order_ops", "_clone_dim_order _to_dim_order_copy"): ops.Cast(),
        "dim_order_ops::_empty_dim_order": ops.Other(),
        "cortex_m::transpose": ops.Rearrangement(),
        _in("cortex_m", "quantize_per_tensor dequantize_per_tensor"): ops.Quantization(),
        _in(
            "cortex_m", "maximum minimum quantized_add quantized_div quantized_mul"
        ): ops.Elementwise(),
        _in("cortex_m", "quantized_activation softmax"): ops.Activation(settings=("arg1",)),
        _in("cortex_m", "quantized_avg_pool2d quantized_max_pool2d"): ops.Pooling(),
        "cortex_m::quantized_conv2d": _cortex_convolution("out0 * in1[1:]"),
        "cortex_m::quantized_depthwise_conv2d": _cortex_convolution("out0 * in1[:-1]"),
        "cortex_m::quantized_transpose_conv2d": _cortex_convolution("in0 * in1[:-1]"),
        "cortex_m::quantized_linear": ops.Linear(settings=_QUANTISER),
        "cortex_m::quantized_batch_matmul": ops.Linear(),
        _in("quantized_decomposed", "mixed_linear mixed_mm"): ops.Linear(settings=(2, 3)),
    },
    key=lambda node: _key(node.op),
)
TABLE.entries = aten.TABLE.entries | TABLE.entries


def argument_names(op: str, arguments: Sequence[Slot]) -> list[str]:
    """Name a kernel's arguments by the overload that fits them, or else by their places."""
    overload = op.partition(".")[2].removesuffix("out").rstrip("_")
    fitting = [
        signature
        for signature in signatures_of(_plain(op))
        if len(signature.arguments) >= len(arguments)
        and all(
            slot.is_tensor == (formal.type == "Tensor")
            for formal, slot in zip(signature.arguments, arguments, strict=False)
            if slot.dtype
        )
    ]
    fitting.sort(key=lambda each: (len(each.arguments), each.overload != overload))
    if not fitting:
        return [f"arg{position}" for position in range(len(arguments))]
    names = [each.name for each in fitting[0].arguments]
    if len(names) > len(arguments):  # An `out` form lacks what its output tells.
        names = [each for each in names if each not in ("dtype", "layout", "device", "pin_memory")]
    return [*names, *(f"arg{at}" for at in range(len(names), len(arguments)))][: len(arguments)]


def add_work(graph: Graph) -> None:
    """Say how each op is counted."""
    TABLE.add_work(graph)
    for node in graph.nodes:
        work = node.work or Work()
        if node.kind is NodeKind.OP and _key(node.op) == DELEGATE:
            node.work = replace(work, hidden_weights="a delegate holds its own weights")
        elif work.macs and node.attrs.get(UNDER_JUMP):
            node.work = replace(work, macs=None, uncounted="a jump decides how often it runs")
