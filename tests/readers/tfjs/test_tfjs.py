import json
from base64 import b64decode
from collections import Counter

import pytest

import exporter
from exporter import errors
from exporter.ir import NodeKind
from tests.support.graphs import at, only, read, read_quietly
from tests.support.needs import manifest, shared
from tests.support.tfjs_models import SHARD, graph_model, layers_model


def saved(folder, document, shard=SHARD):
    (folder / "model.json").write_text(json.dumps(document))
    (folder / "weights.bin").write_bytes(shard)
    return folder / "model.json"


@pytest.mark.parametrize("entry", manifest("tfjs"))
def test_corpus(entry):
    path = shared(f"corpus/tfjs/{entry['file']}")
    is_layers = entry["kind"] == "layers-model"
    is_whole = is_layers or "companions" in entry
    graph = (read if is_whole else read_quietly)(path, None if is_layers else entry["input_shapes"])
    shown = (NodeKind.OP,) if is_layers else (NodeKind.OP, NodeKind.OUTPUT)
    assert graph.format == "tfjs"
    assert Counter(x.op for x in graph.nodes if x.kind in shown) == entry["ops"]["by_type"]
    if not is_layers:
        results = {x.name: list(x.inputs[0].shape) for x in graph.outputs}
        expected = {k.removesuffix(":0"): x for k, x in entry["output_shapes"].items()}
        if not is_whole:  # The signature's batch is all that is known past a missing constant.
            results = {k: [shape[0] or 1, *shape[1:]] for k, shape in results.items()}
        assert results == expected
        return
    figures = exporter.summary(graph).to_dict()
    assert figures["parameters"] + figures["buffers"] == entry["parameters"]
    assert figures["weight_bytes"] == figures["parameters"]  # Each is stored in one byte.
    names = {x: (x.original_name or x.path).split("/") for x in graph.nodes if x.kind in shown}
    shapes = {
        path[-2] if path[-1] == x.op else path[-1]: list(x.outputs[0].shape)
        for x, path in names.items()
    }
    assert shapes | {"input_1": entry["input_shapes"][0]} == entry["layer_output_shapes"]


@pytest.mark.parametrize("cut", [len(SHARD), len(SHARD) - 6])
def test_shapes_follow_from_the_shards(cut, tmp_path):
    document = graph_model(batch=-1, flattens=True)
    document["weightsManifest"][0]["paths"].append("more.bin")
    (tmp_path / "more.bin").write_bytes(SHARD[cut:])
    saved(tmp_path, document, SHARD[:cut])
    graph = read(tmp_path, {"x": (7, 8, 8, 3)})
    assert at(graph, "flat/shape").attrs["value"].values == (-1, 36)
    assert (only(graph.outputs).name, only(graph.outputs).inputs[0].shape) == ("scores", (7, 5))
    assert exporter.summary(tmp_path, dims={"batch": 2}).macs == 2 * (144 * 27 + 36 * 5)


@pytest.mark.parametrize("path", ["absent.bin", "short.bin", "../weights.bin"])
def test_a_constant_without_its_shard_is_unknown(path, tmp_path):
    document = graph_model(flattens=True)
    document["weightsManifest"][0]["paths"] = [path]
    saved(tmp_path, document)
    (folder := tmp_path / "inner").mkdir()
    (folder / "short.bin").write_bytes(SHARD[4:])
    with pytest.warns(errors.UnknownShapeWarning, match="missing or cut short"):
        graph = read(saved(folder, document))
    assert at(graph, "flat/shape").attrs["value"].values is None
    assert at(graph, "flat/Reshape").outputs[0].shape == (None, None)


@pytest.mark.parametrize("make", [graph_model, layers_model])
def test_quantised_weights_cost_what_is_stored(make, tmp_path):
    document = make()
    for weight in document["weightsManifest"][0]["weights"]:
        weight["quantization"] = {"dtype": "uint16", "min": 0, "scale": 1}
    graph = read(saved(tmp_path, document))
    figures = exporter.summary(graph).to_dict()
    assert (figures["parameters"], figures["weight_bytes"]) == (297, 2 * 297)
    assert only(graph.outputs).inputs[0].dtype == "float32"


def test_early_converters_wrote_text_as_a_list_of_bytes(tmp_path):
    document = graph_model()
    pool = only(x for x in document["modelTopology"]["node"] if x["name"] == "pool")
    pool["attr"]["padding"] = {"s": list(b64decode(pool["attr"]["padding"]["s"]))}
    assert at(read(saved(tmp_path, document)), "pool").attrs["padding"] == "VALID"


def test_a_signature_that_names_nothing_is_damage(tmp_path):
    document = graph_model() | {"signature": {"outputs": {"y": {"name": "gone:0"}}}}
    with pytest.raises(errors.DamagedModelError, match=r"model\.json.*TensorFlow\.js.*'gone:0'"):
        read(saved(tmp_path, document))
