"""How much of a model's structure is recovered without its names, and what that costs."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import exporter
from benchmarks.measure import Result, against, best_times
from benchmarks.models import save_transformer
from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.ir.gc_pause import many_objects
from exporter.ir.work import MULTIPLYING
from exporter.passes.duplicate import duplicate
from exporter.passes.inline import inline
from exporter.passes.structure.finding import find_structure
from exporter.passes.untangle import untangled_tree


def results(folder: Path) -> Iterator[Result]:
    """Strip each architecture of its names, and time the pass on a file that never had any."""
    from benchmarks.architectures import ARCHITECTURES

    missed: Counter[str] = Counter()
    blocks = 0
    for name, build in ARCHITECTURES.items():
        model, inputs = build()
        scopes, count = missed_blocks(exporter.read(model, kwargs=inputs))
        missed[name], blocks = len(scopes), blocks + count
    misses = ", ".join(f"{count} in {name}" for name, count in (+missed).items())
    detail = f"{blocks} blocks in {len(ARCHITECTURES)} models. Missed: {misses or 'none'}"
    share = 1 - missed.total() / blocks
    yield Result("Repeated blocks with exactly the right products", share, detail, least=0.9)

    path = save_transformer(folder / "transformer.onnx", layers=2500)
    flat = exporter.read(path)

    def paused(job: Callable[[Graph], object]) -> object:
        with many_objects():
            return job(flat)

    ours, plain, whole = best_times(
        lambda: paused(find_structure),
        lambda: paused(untangled_tree),  # The model's own scopes, which any export needs.
        lambda: exporter.export_to_tensorboard(path, folder),
        clock=time.process_time,
    )
    added = ours - plain
    work = f"What the pass adds to an export of {len(flat.nodes):,} nodes"
    yield Result(work, added / (whole - added), against(added, whole - added), most=0.3)


def strip_names(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    """Return a copy that has no names but those of its inputs and outputs, and each node's copy."""
    stripped, copies = duplicate(graph)
    for node in stripped.walk():
        if node.kind not in (NodeKind.INPUT, NodeKind.OUTPUT):
            node.name, node.scope = "", ()
            node.scope_classes = node.step = node.original_name = None
            node.attrs.pop("module", None)
    return stripped, copies


def repeated_blocks(flat: Graph) -> dict[Scope, frozenset[Node]]:
    """Return the products of each repeated block, as the model's own scopes have them.

    That is a numbered item with several products, of which the model has more than one under the
    same name and of the same class, and which has no such block inside it.
    """
    products: dict[Scope, set[Node]] = defaultdict(set)
    kinds: dict[Scope, tuple[str, str]] = {}
    for node in flat.nodes:
        if node.category in MULTIPLYING:
            classes = ("",) * len(node.scope) + (node.scope_classes or ())
            for depth, name in enumerate(node.scope, 1):
                if name[-1:].isdecimal():
                    products[node.scope[:depth]].add(node)
                    kinds[node.scope[:depth]] = (
                        name.rstrip("0123456789"),
                        classes[depth - 1 - len(node.scope)],
                    )
    blocks = [scope for scope, nodes in products.items() if len(nodes) > 1]
    counts = Counter(kinds[scope] for scope in blocks)
    blocks = [scope for scope in blocks if counts[kinds[scope]] > 1]
    outer = {scope[:depth] for scope in blocks for depth in range(len(scope))}
    return {scope: frozenset(products[scope]) for scope in blocks if scope not in outer}


def missed_blocks(graph: Graph) -> tuple[list[Scope], int]:
    """Return the repeated blocks whose products no box has exactly, and the number of all."""
    flat = inline(graph)
    stripped, copies = strip_names(flat)
    found = {
        frozenset(node for node in box.leaves() if node.category in MULTIPLYING)
        for box in find_structure(stripped).root.scopes()
    }
    blocks = repeated_blocks(flat)
    missed = [s for s, nodes in blocks.items() if frozenset(map(copies.get, nodes)) not in found]
    return missed, len(blocks)
