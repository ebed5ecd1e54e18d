import json
from contextlib import nullcontext

import pytest

from exporter.errors import IncompleteGraphWarning
from exporter.ir import NodeKind
from tests.support.graphs import read
from tests.support.needs import corpus_files, shared

MODELS = [
    name
    for pattern in ("*.om", "*.air", "ge_*.txt", "*.pbtxt")
    for name in corpus_files("ge", pattern)
]
SPELLINGS = {"DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_BF16": "bfloat16"}


def name_of(node):
    return node.original_name or node.path


def tensor(described):
    dims, dtype = described["shape"], described["dtype"]
    shape = None if dims == [-2] else tuple(None if dim < 0 else dim for dim in dims)
    return SPELLINGS.get(dtype, dtype[3:].lower()), shape, described["layout"]


def check_op(op, nodes):
    """Check an op's node or, for a `NetOutput`, its output nodes."""
    assert {node.op for node in nodes} == {op["type"]}
    inputs = [value for node in nodes for value in node.inputs]
    assert [
        {"port": port, "src": name_of(value.producer), "src_port": value.port}
        for port, value in enumerate(inputs)
        if value
    ] == op["inputs"]
    node = nodes[0]
    assert list(map(name_of, node.control_inputs)) == op["control_inputs"]
    names = [name for node in nodes for name in node.input_names]
    assert {str(port): name for port, name in enumerate(names) if name} == {
        port: name for port, name in op["input_names"].items() if int(port) < len(inputs)
    }
    assert [body.graph.name for body in node.bodies] == op["subgraphs"]
    if op["type"] != "NetOutput":
        assert [(v.dtype, v.shape, v.layout) for v in node.outputs] == list(
            map(tensor, op["outputs"])
        )
        assert {str(v.port): v.port_name for v in node.outputs if v.port_name} == op["output_names"]


@pytest.mark.parametrize("name", MODELS)
def test_matches_what_the_upstream_schemas_decode(name):
    path = shared(f"corpus/ge/{name}")
    truth = json.loads(path.with_suffix(".truth.json").read_text())["graphs"]
    drawn_apart = name.startswith("ge_onnx") and len(truth) > 1
    with pytest.warns(IncompleteGraphWarning) if drawn_apart else nullcontext():
        graph = read(path)
    members = {each.name: each.nodes for each in graph.graphs()}
    if drawn_apart:
        apart = [each["name"] for each in truth[1:]]
        members = {each: [n for n in graph.nodes if n.scope[:1] == (each,)] for each in apart}
        members[graph.name] = [n for n in graph.nodes if not set(n.scope[:1]) & set(apart)]
    assert members.keys() == {each["name"] for each in truth}
    for each in truth:
        by_name = {}
        for node in members[each["name"]]:
            if node.kind is not NodeKind.OUTPUT or node.op == "NetOutput":
                by_name.setdefault(name_of(node), []).append(node)
        assert by_name.keys() == {op["name"] for op in each["ops"]}
        for op in each["ops"]:
            check_op(op, by_name[op["name"]])
