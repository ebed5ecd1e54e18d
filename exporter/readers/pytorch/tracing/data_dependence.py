"""Values that leave PyTorch for Python or NumPy, where we cannot follow them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from exporter.errors import DataDependentWarning, ExportWarning, IncompleteGraphWarning
from exporter.ir import Graph, Node, NodeKind, Value
from exporter.ir.text import name_some
from exporter.readers.pytorch.tracing.scopes import Call, Place

TESTS = frozenset({"branch", "is_nonzero", "equal", "allclose", "contains"})
_ARRAYS = frozenset({"numpy", "dlpack"})
HOST_READS = TESTS | _ARRAYS | {"item", "tolist"}

_SHARED_INTEGERS = range(-5, 257)


@dataclass(frozen=True, slots=True)
class _HostRead:
    node: Node
    call: Call
    is_internal: bool
    is_guess: bool


class DataDependence:
    """Recognises a value that comes back untouched, and warns of the rest."""

    def __init__(self) -> None:
        self._host_reads: list[_HostRead] = []
        self._objects: dict[int, tuple[Any, Value]] = {}
        self._addresses: dict[int, Value] = {}

    def __bool__(self) -> bool:
        return bool(self._objects)

    def add(self, node: Node, result: Any, place: Place, is_guess: bool) -> None:
        """Note that a node gave Python `result`."""
        self._host_reads.append(_HostRead(node, place.call, place.is_internal, is_guess))
        is_shared = isinstance(result, int) and result in _SHARED_INTEGERS
        if not is_shared:  # All equal small integers are one object, so identity proves nothing.
            self._objects[id(result)] = (result, node.outputs[0])
        if isinstance(result, np.ndarray) and result.size:
            self._addresses[result.ctypes.data] = node.outputs[0]

    def value_of(self, item: Any) -> Value | None:
        """Return the value that this very object left the graph as."""
        return self._objects.get(id(item), (None, None))[1]

    def sources(self, tensor: torch.Tensor, call: Call) -> list[Value]:
        """Return what a tensor made from Python's or NumPy's data is known to come from.

        That is the array whose memory it shares. Inside a custom autograd function it is also all
        that left there, because such a function declares that its results depend on its operands.
        """
        if call.is_function:
            return [each.node.outputs[0] for each in self._host_reads if each.call is call]
        if self._addresses and type(tensor) is torch.Tensor and tensor.layout is torch.strided:
            value = self._addresses.get(tensor.data_ptr())
            return [value] if value else []
        return []

    def internal_tests(self) -> set[Node]:
        """Return the tests with which PyTorch checks its own arguments."""
        return {
            each.node for each in self._host_reads if each.is_internal and each.node.op in TESTS
        }

    def warnings(self, graph: Graph) -> Iterator[ExportWarning]:
        """Yield a warning for each kind of read that may make the picture mislead."""
        host_reads = [
            each for each in self._host_reads if not each.is_internal or each.node.op in _ARRAYS
        ]
        learned = _downstream_of_weights(graph) if host_reads else set()
        # Libraries test masks and positions to pick a faster way to the same result.
        host_reads = [
            each
            for each in host_reads
            if each.node.op not in TESTS or each.node in learned or not _is_installed(each.node)
        ]
        if guesses := [each for each in host_reads if each.is_guess]:
            yield DataDependentWarning(
                f"The model tests a tensor's value at {_where(guesses)}, but the meta device has "
                "no values, so the graph shows the path for False. Use real weights to be sure."
            )
        if reads := [
            each for each in host_reads if each.node.op not in _ARRAYS and not each.is_guess
        ]:
            yield DataDependentWarning(
                f"The model branches on a tensor's value, or reads it into Python, at "
                f"{_where(reads)}. The graph shows only the path taken for these inputs, and "
                "has no edges through Python's arithmetic. Export other inputs to see other paths."
            )
        if arrays := [each for each in host_reads if each.node.op in _ARRAYS]:
            yield IncompleteGraphWarning(
                f"A tensor leaves PyTorch at {_where(arrays)}. What NumPy or another library does "
                "with it is not in the graph, so edges may be missing. Use torch ops to see it."
            )


def _where(host_reads: list[_HostRead]) -> str:
    lines = {each.node.source: each.node for each in reversed(host_reads)}
    return name_some([f"{node.path} ({source})" for source, node in reversed(lines.items())])


def _is_installed(node: Node) -> bool:
    return any(folder in (node.source or "") for folder in ("site-packages", "dist-packages"))


def _downstream_of_weights(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes:
        if node.kind is NodeKind.PARAMETER or not found.isdisjoint(node.producers()):
            found.add(node)
    return found
