from collections import Counter

import pytest

from exporter.ir import NodeKind
from tests.support.graphs import ancestors, read
from tests.support.needs import manifest, shared

LIST_PLUMBING = ("builtin.combine", "builtin.split")
UNWRITTEN = ("Placeholder", "Parameter", "Buffer", "Output")
WEIGHTS = (NodeKind.PARAMETER, NodeKind.BUFFER)


@pytest.mark.parametrize("entry", manifest("paddle"))
def test_every_op_is_a_node_with_known_shapes(entry):
    graph = read(shared(f"corpus/paddle/{entry['file']}"))
    counts = Counter(node.op for node in graph.walk() if node.op not in UNWRITTEN)
    if "cf.yield" in counts:  # One op returns all of a body's results.
        counts["cf.yield"] = len(graph.graphs()) - 1
    assert counts == {op: n for op, n in entry["ops"].items() if op not in LIST_PLUMBING}
    values = [value for node in graph.walk() for value in node.inputs if value]
    assert all(value.dtype and value.shape is not None for value in values)


@pytest.mark.parametrize("suffix", ["json", "pdmodel"])
def test_training_pair(suffix):
    startup = shared(f"corpus/paddle/train_startup.{suffix}")
    graph = read(shared(f"corpus/paddle/train_main.{suffix}"), startup=startup)
    weights = [node for node in graph.nodes if node.kind in WEIGHTS]
    assert len(weights) == 33
    for weight in weights:
        (initial,) = weight.inputs
        assert initial.producer.scope == ("startup", *weight.scope)
        assert initial.shape == weight.outputs[0].shape
    assert sum(node.attrs.get("trainable", False) for node in weights) == 6
    for node in graph.nodes:
        if node.op.endswith("_grad"):
            assert node.attrs["op_role"] == node.scope[0] == "backward"
        elif "adam" in node.op:
            assert node.attrs["op_role"] == node.scope[0] == "optimizer"
        elif node.attrs.get("op_role") == "forward":
            assert not any(each.op.endswith("_grad") for each in ancestors(node))
