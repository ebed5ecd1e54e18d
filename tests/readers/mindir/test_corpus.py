"""Models that MindSpore exported, against their manifest."""

from collections import Counter

import pytest

from tests.support.graphs import ancestors, at, only, read, with_op
from tests.support.needs import manifest, shared

RESOLVED = {"Constant", "Load", "UpdateState", "Depend", "MakeTuple", "TupleGetItem", "Partial"}
CONTROL = {"Switch", "While", "(call)", "(indirect call)"}


@pytest.mark.parametrize("entry", manifest("mindir"))
def test_each_op_is_drawn_once_with_its_type(entry):
    graph = read(shared(f"corpus/mindir/{entry['file']}"))
    ops = [node for node in graph.walk() if node.kind == "op" and node.op not in CONTROL]
    expected = {op: n for op, n in entry["ops"].items() if op not in RESOLVED | CONTROL}
    assert Counter(node.op for node in ops) == expected
    assert all(value.dtype and value.shape is not None for node in ops for value in node.outputs)
    assert not any(node.control_inputs for node in graph.walk())
    for node in ops:
        weights = [each for each in node.producers() if each.kind in ("parameter", "buffer")]
        assert all(weight.scope == node.scope for weight in weights)


def test_tuples_become_ports_and_settings_attributes():
    graph = read(shared("corpus/mindir/multi_output_dynamic.mindir"))
    assert only(with_op(graph, "Mul")).inputs == only(with_op(graph, "Split")).outputs
    results = [node.inputs[0] for node in graph.outputs]
    assert [(v.producer.op, v.port) for v in results] == [("Softmax", 0), ("TopK", 0), ("TopK", 1)]
    assert (results[2].dtype, results[2].shape) == ("int32", (None, 2))
    assert at(graph, "fc/MatMul").attrs == {"transpose_a": False, "transpose_b": True}
    assert at(graph, "x") in ancestors(graph.outputs[0])
