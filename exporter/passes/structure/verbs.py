"""The few things that only an op's type tells, in the spellings that frameworks share."""

from __future__ import annotations

import re
from functools import lru_cache

from exporter.ir import Category, Node
from exporter.ir.work import MULTIPLYING

_VERBS = {
    "quantise": r"quanti[sz]e(?!d)|fake_?quant|^ascend(de)?quant",
    "resize": r"resize|upsampl|interp",
    "softmax": r"softmax",
    "sigmoid": r"sigmoid|logistic",
    "root": r"sqrt",
    "subtract": r"^sub|_sub$|squared_?diff",
    "multiply": r"^mul|_mul$|^scale",
    "negate": r"^neg",
    "erf": r"^erf",
    "tanh": r"tanh",
    "cast": r"^(cast|to|type_as|float|half|convert\w*|_to_copy)$",
}


def plain_op(op: str) -> str:
    """Return an op's type without its dialect, as `conv2d` for `pd_op.conv2d`."""
    return re.sub(r"^\w+\.(?=\w+$)", "", op)


@lru_cache(maxsize=4096)
def verb(op: str) -> str:
    """Return the key of `_VERBS` that an op's type stands for, if any."""
    word = plain_op(op).lower()
    return next((each for each, pattern in _VERBS.items() if re.search(pattern, word)), "")


def is_quantiser(node: Node) -> bool:
    """Tell an op that only quantises or dequantises its first operand."""
    return (
        verb(node.op) == "quantise"
        and node.category not in MULTIPLYING
        and node.category is not Category.CONTROL
        and bool(node.inputs and node.inputs[0] and node.outputs)
    )
