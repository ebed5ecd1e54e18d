"""Which of an op's attributes are shown, and what they mean."""

from __future__ import annotations

import re

from exporter.ir import Attr, Category, DTypeAttr, ShapeAttr
from exporter.readers.ge.codes import PLAIN_FORMATS, attr_dtype, format_name
from exporter.readers.ge.ops import TABLE
from exporter.readers.ge.stored import StoredOp, integers, strings

_DTYPE_ATTRS = re.compile(r"T|SrcT|DstT|(\w+_)?dtype|(dst|out|output)_type|t_(in|out)_datatype")
_FORMAT_ATTRS = re.compile(r"((input|output|inferred|src|dst)_)?format")
_COMPILER_ATTRS = re.compile(
    r"""(_|tvm_|tbe_|ub_|l[12]_|atomic_|automic_|continuous_|graphop_|ref_var_|workspace_).*
    | .*(_kernelname|_pattern|_IS_VAR) | is_(input_const|first_node|last_node|atomic_node)
    | isCheckSupported | isNeedTransWeight | imply_type | fusion_scope | (op|node|func)_def
    | output_(alignment|memsize)_vector""",
    re.VERBOSE,
)


def settings(op: StoredOp) -> dict[str, Attr]:
    """Return the attributes that tell what an op computes, without the compiler's bookkeeping."""
    attrs = {
        key: _decoded(key, value)
        for key, value in op.attrs.items()
        if not _COMPILER_ATTRS.fullmatch(key)
    }
    if len(fused := fused_names(op)) > 1:
        attrs["fused"] = tuple(fused)
    outputs = op.output_descriptors
    if any(each.origin_shape not in (None, each.shape) for each in outputs):
        attrs["origin_shapes"] = tuple(ShapeAttr(each.origin_shape) for each in outputs)
        attrs["origin_formats"] = tuple(each.origin_layout or "" for each in outputs)
    if TABLE.category(op.type) is Category.CONVOLUTION:
        formats = tuple(each.origin_layout or each.layout or "" for each in op.input_descriptors)
        if any(each in PLAIN_FORMATS for each in formats):
            attrs["input_formats"] = formats
    return attrs


def fused_names(op: StoredOp) -> list[str]:
    """Return the names of the user's ops from which the compiler made this one."""
    return strings(op.attrs.get("_datadump_original_op_names"))


def port_names(op: StoredOp, side: str) -> dict[int, str]:
    """Return the names of an op's `input` or `output` ports, by index."""
    stem = f"_{side}_name" if f"_{side}_name_key" in op.attrs else f"_{side}_name_idx"
    indices, names = integers(op.attrs.get(f"{stem}_value")), strings(op.attrs.get(f"{stem}_key"))
    return dict(zip(indices, names, strict=False))


def _decoded(key: str, value: Attr) -> Attr:
    if type(value) is int and _DTYPE_ATTRS.fullmatch(key):
        return DTypeAttr(attr_dtype(value))
    if type(value) is int and _FORMAT_ATTRS.fullmatch(key):
        return format_name(value)
    return value
