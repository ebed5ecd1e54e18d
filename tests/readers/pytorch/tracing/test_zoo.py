import copy
import math
from contextlib import nullcontext

import pytest

from exporter.errors import DataDependentWarning
from exporter.ir import NodeKind
from tests.readers.pytorch.models import OLD_EXPERTS, jit, paths, torch
from tests.readers.pytorch.oracle import judge, tensors
from tests.support.graphs import read
from tests.support.needs import require, shared_module

CASES = """mlp resnet unet packed_lstm bert gpt2 llama mixtral t5 vit whisper structured
    control_flow view_writes shared_weights compiled scripted_and_custom""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def zoo():
    require("transformers")
    return shared_module("zoo.py")


def from_zoo(name):
    require("transformers")
    if name.startswith("scripted"):
        jit()
    return shared_module("zoo.py").ZOO[name]()


def parameter_count(graph):
    weights = [node for node in graph.nodes if node.kind is NodeKind.PARAMETER]
    return sum(math.prod(node.outputs[0].shape) for node in weights)


def test_every_case_is_listed(zoo):
    assert sorted(CASES) == sorted(zoo.ZOO)


@OLD_EXPERTS
@pytest.mark.parametrize("name", CASES)
def test_edges_types_and_state(name):
    model, args, kwargs = from_zoo(name)
    before = copy.deepcopy(tensors([model.state_dict(), args, kwargs]))
    with pytest.warns(DataDependentWarning) if name == "control_flow" else nullcontext():
        graph = read(model, args, kwargs=kwargs)

    torch.testing.assert_close(tensors([model.state_dict(), args, kwargs]), before, rtol=0, atol=0)
    values = [value for node in graph.nodes for value in node.outputs]
    assert all(value.dtype and all(type(size) is int for size in value.shape) for value in values)
    assert parameter_count(graph) == sum(each.numel() for each in model.parameters())
    verdict = judge(graph, model, args, kwargs)
    assert verdict.checked
    assert (verdict.lost, verdict.invented) == ([], [])


def test_llama_folds_its_cache_and_names_its_helpers(zoo):
    model, args, kwargs = zoo.ZOO["llama"]()
    graph = read(model, args, kwargs=kwargs)
    assert {(*node.scope, node.name)[0] for node in graph.inputs} == {
        "input_ids",
        "past_key_values",
    }
    cache = kwargs["past_key_values"]
    older = "1/0" if isinstance(cache, tuple) else "key_cache/1"
    keys = "layers/1/keys" if hasattr(cache, "layers") else older
    assert f"past_key_values/{keys}" in paths(graph.inputs)
    assert "logits" in paths(graph.outputs)
    assert not {node.scope[0] for node in graph.outputs if node.scope} & {"past_key_values"}
    for layer in "01":
        inside = [node for node in graph.nodes if node.scope[:3] == ("model", "layers", layer)]
        steps = [node.step for node in inside if node.op == "neg"]
        assert steps == ["apply_rotary_pos_emb"] * 2


def test_a_meta_model_takes_a_tokenizers_cpu_tensors(zoo):
    real, _, kwargs = zoo.ZOO["bert"]()
    with torch.device("meta"):
        model = type(real)(real.config).eval()
    graph = read(model, kwargs)
    assert graph.outputs[0].inputs[0].shape == real(**kwargs).logits.shape


def test_transformers_models_bring_their_inputs(zoo):
    model = zoo.ZOO["bert"]().model
    assert read(model).inputs[0].outputs[0].shape == model.dummy_inputs["input_ids"].shape
