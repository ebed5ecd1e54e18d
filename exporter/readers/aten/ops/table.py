"""The table of PyTorch's ops. An op's in-place and private forms share its entry."""

from __future__ import annotations

import re
from functools import lru_cache

from exporter.ir import Category, Graph, Node, NodeKind, Work
from exporter.ir.dtypes import is_quantised
from exporter.ops import (
    Branch,
    Call,
    Control,
    Entry,
    Loop,
    Op,
    OpKind,
    OpTable,
    Other,
    Uncounted,
    amend,
    attr,
    weight_behind,
)
from exporter.readers.aten.ops.arithmetic import ARITHMETIC
from exporter.readers.aten.ops.layout import LAYOUT
from exporter.readers.aten.ops.products import PRODUCTS
from exporter.readers.aten.ops.signatures import op_names
from exporter.readers.aten.vocabulary import VIEWS

_BACKWARD = re.compile(r"Backward\d+$")
"""How the names of autograd's own functions end. That of a custom function has no number."""
_WEIGHTS = ("weight", "params_0", "w_ih")
_COPIES = ("clone", "contiguous", "to_dense", "to_mkldnn")
_FREE, _NO_FORMULA = Other(), Uncounted()
_MULTIPLYING = {name.replace("_", "") for names in PRODUCTS for name in names.split()}


def _backward(op: Op) -> OpKind:
    """Leave out the derivative of a product, which multiplies too."""
    return _NO_FORMULA if _BACKWARD.sub("", op.node.op).lower() in _MULTIPLYING else _FREE


_DESCRIBED: dict[str, Entry] = {
    **PRODUCTS,
    **ARITHMETIC,
    **LAYOUT,
    "branch": Control(),
    "cond If": Branch(),
    "Loop": Loop(lambda op: str(op.whole(attr("trips")))),
    "while_loop map_impl scan associative_scan": Loop(),
    "invoke_subgraph wrap tag_activation_checkpoint": Call(),
    "<backward>": _backward,
    """ListConstruct ListUnpack TupleConstruct TupleUnpack DictConstruct RaiseException SetAttr
    GetAttr Print isinstance rangelist""": _FREE,
    """raise item numpy tolist getattr OutputGrad AddGrads AccumulateGrad CopySlices CopyBackwards
    new_tensor sym_ite sym_sum prepacked::linear_clamp_prepack prepacked::conv2d_clamp_prepack
    profiler::_record_function_enter profiler::_record_function_enter_new
    profiler::_record_function_exit torchao::choose_qparams_affine bitsandbytes::dequantize_4bit
    bitsandbytes::dequantize_blockwise bitsandbytes::int8_vectorwise_quant
    bitsandbytes::int8_vectorwise_dequant bitsandbytes::int8_mm_dequant c10d::allreduce
    c10d::allgather c10d::broadcast c10d::barrier c10d::alltoall c10d::alltoall_base
    c10d::reduce_scatter c10d::_allgather_base c10d::_reduce_scatter_base c10d::send c10d::recv
    c10d_functional::all_reduce c10d_functional::all_gather_into_tensor c10d_functional::broadcast
    c10d_functional::reduce_scatter_tensor c10d_functional::all_to_all_single
    c10d_functional::wait_tensor c10d_functional::_wrap_tensor_autograd all_reduce all_gather
    all_gather_into_tensor reduce_scatter_tensor all_to_all_single broadcast""": _FREE,
}


@lru_cache(maxsize=4096)
def table_key(op: str) -> str:
    """Return the name under which the table lists an op."""
    return "<backward>" if _BACKWARD.search(op) else op.strip("_")


_OTHERS = op_names().difference(*map(str.split, _DESCRIBED))
TABLE = OpTable(_DESCRIBED | dict.fromkeys(_OTHERS, _FREE), key=lambda node: table_key(node.op))


def category_of(op: str) -> Category:
    """Return an op's category, unless that depends on its arguments."""
    return TABLE.category(table_key(op))


def add_work(graph: Graph) -> None:
    """Say how each node is counted. What a reader has measured on live tensors is kept."""
    nodes = list(graph.walk())
    measured = {node: node.work for node in nodes if node.work}
    TABLE.add_work(graph)
    for node, work in measured.items():
        node.work = work
    has_parameters = any(node.kind is NodeKind.PARAMETER for node in nodes)
    for node in nodes:
        if node.kind is NodeKind.OP:
            _share_memory(node)
        if node.category in (Category.MATMUL, Category.CONVOLUTION, Category.RECURRENT):
            _find_weights(node, has_parameters)


def _share_memory(node: Node) -> None:
    """PyTorch has strides, so more of its ops are views than elsewhere."""
    name = table_key(node.op)
    is_in_place = node.op.endswith("_") or name == "setitem" or node.attrs.get("inplace") is True
    is_subscript = name == "getitem" and len(node.inputs) == 1
    if name in _COPIES or name.endswith("_copy"):
        for value in node.outputs:
            value.shares = None
    if node.inputs and (is_in_place or is_subscript or node.op in VIEWS):
        for value in node.outputs:
            value.shares = 0


def _find_weights(node: Node, has_parameters: bool) -> None:
    """Count a quantised weight as a parameter, although only a buffer can hold it."""
    kind = TABLE.kind_of(node)
    for position, (name, value) in enumerate(zip(node.input_names, node.inputs, strict=False)):
        if value is None:
            continue
        stored = weight_behind(value, TABLE)
        source = stored.producer
        if position in kind.settings:  # A quantiser's scales are stored, but not learned.
            source.work = Work(elements="0") if source.kind is NodeKind.PARAMETER else source.work
        elif source.kind is NodeKind.BUFFER and len(stored.shape or ()) > 1:
            if is_quantised(stored.dtype) or (kind.packed and position == 1):
                source.kind, source.attrs["trainable"] = NodeKind.PARAMETER, False
        elif not has_parameters and name in _WEIGHTS and _is_frozen(node, value.producer):
            reason = "its weights are constants, as in a frozen module"
            amend(node, hidden_weights=reason)
    if any("ScriptObject" in str(each) for each in node.attrs.values()):
        amend(node, hidden_weights="its weights are packed")


def _is_frozen(node: Node, weight: Node) -> bool:
    is_counted = weight.work and weight.work.stores
    return "module" in node.attrs and weight.kind is NodeKind.CONSTANT and not is_counted
