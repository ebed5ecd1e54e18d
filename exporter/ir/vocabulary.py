"""The words that all frameworks share. No figure depends on a framework's own op names."""

from enum import StrEnum

RECEIVE, SEND = "_Recv", "_Send"
"""The op types of the inputs and outputs that a cut makes."""


class NodeKind(StrEnum):
    """What a node stands for."""

    OP = "op"
    INPUT = "input"
    """Fed from outside: an input of the model, or a formal input of a body. Reads nothing."""
    OUTPUT = "output"
    """Reads exactly one value, a result of the model or of a body, and produces none."""
    PARAMETER = "parameter"
    """A learned weight. `attrs["trainable"]` is set where the model says.

    `attrs["stored_bytes"]` is set where the dtype and shape do not tell how much is stored.
    """
    BUFFER = "buffer"
    """State that is stored with the model but not learned, such as running statistics."""
    CONSTANT = "constant"
    """A literal. `attrs["value"]` is a `Tensor` where there is something to show."""

    def __init__(self, name: str) -> None:
        self.is_weight = name in ("parameter", "buffer")
        self.is_stored = self.is_weight or name == "constant"


class Category(StrEnum):
    """What an op does."""

    MATMUL = "matmul"
    CONVOLUTION = "convolution"
    ATTENTION = "attention"
    RECURRENT = "recurrent"
    EINSUM = "einsum"
    EMBEDDING = "embedding"
    NORMALIZATION = "normalization"
    ACTIVATION = "activation"
    POOLING = "pooling"
    ELEMENTWISE = "elementwise"
    REDUCTION = "reduction"
    MOVEMENT = "movement"
    """Rearranges, selects or casts elements: reshape, transpose, slice, concatenate."""
    SHAPE = "shape"
    """Reads its input's shape, never its elements."""
    CONTROL = "control"
    OTHER = "other"


class BodyKind(StrEnum):
    """The part that a sub-graph plays for the node that holds it."""

    CALL = "call"
    """The node is nothing but a call: its outputs are the body's results, in order."""
    TRUE = "true branch"
    FALSE = "false branch"
    CASE = "branch"
    CONDITION = "condition"
    BODY = "body"
    """A loop's body, or any other sub-graph that the node runs in its own way."""


class Mark(StrEnum):
    """Why a node deserves attention. Every writer colours by it, and never folds it away."""

    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"
    FAILED = "failed"
    NOT_FINITE = "not finite"
    """The first op to produce NaN or infinity."""
    NO_GRADIENT = "no gradient"
    DEAD = "dead"
    """The first op whose output is all zeros."""
    TOO_LARGE = "too large"
    """Where values explode, or would overflow half precision."""
    VANISHING = "vanishing gradient"
    DIVERGES = "diverges"
    """Where the values of two models first part."""
