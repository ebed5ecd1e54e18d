"""Cutting a chain in half, against TensorFlow's `extract_sub_graph`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tensorflow as tf

from benchmarks.measure import Result, against, best_times
from exporter import read, subgraph

SIZES = (100, 1_000, 10_000, 100_000)


def results(_: Path) -> Iterator[Result]:
    """Give each side the graph in its own form; then give ours TensorFlow's form as well."""
    costs = []
    for size in SIZES:
        graph_def = tf.compat.v1.GraphDef()
        for index in range(size):
            op, inputs = ("Relu", [f"n{index - 1}"]) if index else ("Placeholder", [])
            node = graph_def.node.add(name=f"n{index}", op=op, input=inputs)
            node.attr["T" if index else "dtype"].type = tf.float32.as_datatype_enum
        targets = [f"n{size // 2}"]
        ours, theirs, with_reading = best_times(
            partial(subgraph, read(graph_def), targets=targets),
            partial(tf.compat.v1.graph_util.extract_sub_graph, graph_def, targets),
            partial(subgraph, graph_def, targets=targets),
            repeats=5,
        )
        costs.append(ours * 1e6 / size)
        work = f"Cutting {size:,} nodes: times faster than `extract_sub_graph`"
        yield Result(work, theirs / ours, against(ours, theirs), least=1)
        most = 1.5 if size >= 1_000 else None
        work = f"Reading and cutting {size:,} nodes: times `extract_sub_graph`"
        yield Result(work, with_reading / theirs, against(with_reading, theirs), most=most)
    graph_def.node[0].attr["shape"].shape.dim.add(size=8)
    with_shapes, theirs = best_times(
        partial(subgraph, graph_def, targets=targets),
        partial(tf.compat.v1.graph_util.extract_sub_graph, graph_def, targets),
    )
    work = "The same, with shapes to work out"
    yield Result(work, with_shapes / theirs, against(with_shapes, theirs))
    detail = f"{', '.join(f'{cost:.2g}' for cost in costs)} µs"
    yield Result("Cutting: spread of time per node", max(costs) / min(costs), detail, most=3)
