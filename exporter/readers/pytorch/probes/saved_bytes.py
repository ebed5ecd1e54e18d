"""How much memory each op of the forward pass leaves behind for the backward pass."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from exporter.ir import Graph, Node, NodeKind
from exporter.readers.pytorch.tensors import storage_of


class SavedBytes:
    """Counts each storage once, for the op that made it. Weights and inputs count nothing."""

    def __init__(self) -> None:
        self._makers: dict[StorageWeakRef, tuple[Node, int]] = {}
        self._saved: set[StorageWeakRef | None] = set()

    def add(self, tensor: torch.Tensor, maker: Node) -> None:
        """Note a tensor of the forward pass, unless its memory is known."""
        if (storage := storage_of(tensor)) is not None:
            self._makers.setdefault(StorageWeakRef(storage), (maker, storage.nbytes()))

    def add_saved(self, tensors: Iterable[torch.Tensor], saver: Node | None) -> None:
        """Note what an op's derivative reads, which may have been made inside that op."""
        for tensor in tensors:
            self._saved.add(_reference(tensor))
            if saver:
                self.add(tensor, saver)

    def finish(self, graph: Graph, results: Iterable[torch.Tensor]) -> None:
        """Give the ops their figures. A checkpoint's inputs show only by being alive."""
        only_returned = set(map(_reference, results)) - self._saved
        for node in graph.nodes:
            if node.kind is NodeKind.OP and not node.is_backward:
                node.saved_bytes = 0
        for storage, (node, size) in self._makers.items():
            if not (node.saved_bytes is None or storage.expired() or storage in only_returned):
                node.saved_bytes += size


def _reference(tensor: torch.Tensor) -> StorageWeakRef | None:
    storage = storage_of(tensor)
    return None if storage is None else StorageWeakRef(storage)
