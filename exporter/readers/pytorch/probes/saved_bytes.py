"""How much memory each op of the forward pass leaves behind for the backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, MutableMapping

import torch

from exporter.ir import Graph, Node, NodeKind, Value
from exporter.readers.pytorch.tensors import storage_of


class SavedBytes:
    """Counts each storage once, for the op that made it. Weights and inputs count nothing."""

    def __init__(self) -> None:
        self._makers: MutableMapping[torch.UntypedStorage, Node] = weakref.WeakKeyDictionary()
        self._saved: set[torch.UntypedStorage] = set()

    def add(self, tensor: torch.Tensor, value: Value) -> None:
        """Note that a tensor holds a value of the graph."""
        if (storage := storage_of(tensor)) is not None:
            self._makers.setdefault(storage, value.producer)

    def add_saved(self, tensors: Iterable[torch.Tensor], saver: Node | None) -> None:
        """Note what an op's derivative reads, which may have been made inside that op."""
        for storage in map(storage_of, tensors):
            if storage is not None and saver:
                self._makers.setdefault(storage, saver)
                self._saved.add(storage)

    def finish(self, graph: Graph, results: Iterable[torch.Tensor]) -> None:
        """Give the ops their figures. A checkpoint's inputs show only by being alive."""
        only_returned = set(map(storage_of, results)) - self._saved
        for node in graph.nodes:
            if node.kind is NodeKind.OP and not node.is_backward:
                node.saved_bytes = 0
        for storage, node in list(self._makers.items()):
            if node.saved_bytes is not None and storage not in only_returned:
                node.saved_bytes += storage.nbytes()
        self._saved.clear()
