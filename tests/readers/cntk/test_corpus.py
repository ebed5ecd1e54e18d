"""Real models, against what CNTK 2.7 says of them."""

import json

import pytest

import exporter
from tests.support.graphs import read
from tests.support.needs import corpus_files, shared

SYMBOLS = {"defaultBatchAxis": "batch", "defaultDynamicAxis": "sequence"}


def uid_of(value):
    uid = value.producer.attrs["uid"]
    return f"{uid}_Output_{value.port}" if value.producer.kind == "op" else uid


def type_of(described):
    dynamic = [SYMBOLS.get(name, name) for name in described["dynamic_axes"]]
    return described["dtype"], (*dynamic, *(d if d >= 0 else None for d in described["shape"]))


@pytest.mark.parametrize("name", corpus_files("cntk", "*.model"))
def test_edges_types_and_scopes(name):
    path = shared(f"corpus/cntk/{name}")
    truth = json.loads(path.with_suffix(".truth.json").read_text())
    graph = read(path)
    nodes = {node.attrs["uid"]: node for node in graph.nodes if node.kind != "output"}
    functions = [each for each in truth["functions"] if each["op"] != "Combine"]
    assert set(nodes) == {each["uid"] for each in functions + truth["variables"]}
    assert [uid_of(node.inputs[0]) for node in graph.outputs] == truth["outputs"]
    blocks = {}
    for function in functions:
        node = nodes[function["uid"]]
        assert node.op == function["op"]
        assert node.name == (function["name"] or function["uid"]).replace(".", "-")
        assert list(map(uid_of, node.inputs)) == function["inputs"]
        assert [(v.dtype, v.shape) for v in node.outputs] == list(map(type_of, function["outputs"]))
        assert len(node.scope) == len(function["block_path"])
        assert blocks.setdefault(node.scope, function["block_path"]) == function["block_path"]
    for variable in truth["variables"]:
        node = nodes[variable["uid"]]
        assert node.kind == variable["kind"].lower()
        assert (node.outputs[0].dtype, node.outputs[0].shape) == type_of(variable)


@pytest.mark.parametrize(
    ("name", "remedy"), [("refuse_v1.dnn", "load_model"), ("refuse_trainer.ckp", "without .ckp")]
)
def test_other_cntk_files_are_refused_with_a_remedy(name, remedy):
    with pytest.raises(exporter.ExportError, match=remedy):
        exporter.read(shared(f"corpus/cntk/{name}"))
