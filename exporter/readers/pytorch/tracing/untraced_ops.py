"""Signs that a part of the model ran where we could not see it."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType

import torch

from exporter.errors import IncompleteGraphWarning
from exporter.ir import Category, Graph, Node
from exporter.ir.tensors import element_count
from exporter.ir.text import name_some
from exporter.readers.aten.vocabulary import UNINITIALISED
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tracing.scopes import Place, variables


class UntracedOps:
    """Collects the signs, and warns of them."""

    def __init__(self) -> None:
        self._writers: set[Node] = set()
        self._foreign: list[Node] = []

    def add_writer(self, node: Node) -> None:
        """Note an op that changes an operand in place, and so may take one that is empty."""
        self._writers.add(node)

    def add_unknown_tensor(self, node: Node, tensor: torch.Tensor, place: Place) -> None:
        """Note a tensor that no module keeps and that no op of ours made."""
        if tensor.grad_fn is not None and not _is_from_outside(tensor, place):
            self._foreign.append(node)

    def warnings(self, graph: Graph) -> Iterator[IncompleteGraphWarning]:
        """Yield a warning for each kind of gap."""
        if not compat.DISPATCH_MODE:
            yield IncompleteGraphWarning(
                f"This release of PyTorch ({compat.VERSION}) does not show us what TorchScript "
                "and C++ extensions run, so any such ops are missing. Upgrade tbexport."
            )
        if self._foreign:
            yield IncompleteGraphWarning(
                f"{name_some([node.path for node in self._foreign])} was computed outside the "
                "recorded call, perhaps on another thread, and is shown as a constant. "
                "Run that part on the calling thread to see it."
            )
        if unwritten := self._read_unwritten(graph):
            yield IncompleteGraphWarning(
                f"{name_some([node.path for node in unwritten])} is read, but no op filled it. "
                "A custom kernel probably did, and its edges are missing. Register the kernel "
                "with torch.library.custom_op to see it."
            )

    def _read_unwritten(self, graph: Graph) -> list[Node]:
        origins: dict[Node, Node] = {}
        found: dict[Node, None] = {}
        for node in graph.nodes:
            if node.op in UNINITIALISED:
                if element_count(node.outputs[0].shape):
                    origins[node] = node
                continue
            empty = [origins[each] for each in node.producers() if each in origins]
            if not empty or node in self._writers or node.category is Category.SHAPE:
                continue
            if node.category is not Category.MOVEMENT:
                found.update(dict.fromkeys(empty))
            elif len(node.inputs) == 1:
                origins[node] = empty[0]
        return list(found)


def _is_from_outside(tensor: torch.Tensor, place: Place) -> bool:
    """Tell whether the user's function has the tensor from a closure, a global or a field."""
    own = place.user.f_code.co_varnames if isinstance(place.user, FrameType) else ()
    return any(item is tensor for name, item in variables(place).items() if name not in own)
