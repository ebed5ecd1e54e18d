import json
import select
import socket
import sys

import pytest

import exporter
from examples.resnet import resnet
from exporter import errors
from exporter.cli import main
from exporter.readers.huggingface.building import build_model
from exporter.readers.huggingface.inputs import Sizes, made_up_inputs
from exporter.readers.toolkit import ModelFile, Request
from tests.support.costs import figures
from tests.support.needs import hub_file, require

torch = require("torch")
transformers = require("transformers")
IS_OLD = int(transformers.__version__[0]) < 5

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
TEXT = {**SMALL, "vocab_size": 50}
WHISPER = {
    "d_model": 12,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "max_source_positions": 10,
    "encoder_ffn_dim": 8,
    "decoder_ffn_dim": 8,
}
VISION = {**SMALL, "image_size": 32, "patch_size": 8}
SOUND = {**SMALL, "conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}


def ids(*shape):
    return torch.ones(shape, dtype=torch.long)


CASES = {
    "LlamaForCausalLM": (TEXT, {"batch": 2, "seq": 7}, {"input_ids": ids(2, 7)}),
    "BertForMaskedLM": (TEXT, {"sequence_length": 9}, {"input_ids": ids(1, 9)}),
    "T5ForConditionalGeneration": (
        {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "vocab_size": 50},
        {"seq": 6, "decoder_seq": 3},
        {"input_ids": ids(1, 6), "decoder_input_ids": ids(1, 3)},
    ),
    "ViTForImageClassification": (VISION, {}, {"pixel_values": torch.ones(1, 3, 32, 32)}),
    "ResNetModel": (
        {"hidden_sizes": [8, 8], "depths": [1, 1], "embedding_size": 4},
        {"height": 40, "width": 56},
        {"pixel_values": torch.ones(1, 3, 40, 56)},
    ),
    "WhisperForConditionalGeneration": (
        WHISPER,
        {"seq": 5},
        {"input_features": torch.ones(1, 80, 20), "decoder_input_ids": ids(1, 5)},
    ),
    "Wav2Vec2Model": (SOUND, {"samples": 400}, {"input_values": torch.ones(1, 400)}),
    "CLIPModel": (
        {"text_config": TEXT, "vision_config": VISION},
        {"seq": 4},
        {"input_ids": ids(1, 4), "pixel_values": torch.ones(1, 3, 32, 32)},
    ),
}


def folder(path, **settings):
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **TEXT, **settings}
    (path / "config.json").write_text(json.dumps(config))
    return path


@pytest.mark.parametrize("name", CASES)
def test_a_config_costs_what_the_real_model_does(name, tmp_path):
    settings, dims, inputs = CASES[name]
    model_class = getattr(transformers, name)
    config = model_class.config_class(architectures=[name], **settings)
    config.save_pretrained(tmp_path)
    model = model_class(config).eval()
    found = figures(tmp_path, dims=dims)
    assert found["parameters"] == sum(each.numel() for each in model.parameters())
    assert (found["macs"], found["incomplete"]) == (figures(model, inputs)["macs"], [])
    assert dims.items() <= found["dims"].items()


@pytest.mark.parametrize(
    ("kind", "settings", "inputs"),
    [
        ("blip-2", {"image_token_index": 7}, {"pixel_values": (1, 3, 224, 224)}),
        ("clap", {}, {"input_features": (1, 1, 1001, 64)}),
        ("dac", {}, {"input_values": (1, 1, 16_000)}),
        ("sam2", {}, {"pixel_values": (1, 3, 1024, 1024)}),
    ],
)
def test_media_are_laid_out_as_the_models_processor_does(kind, settings, inputs, tmp_path):
    if kind not in transformers.CONFIG_MAPPING or (kind == "clap" and IS_OLD):
        pytest.skip("This version lacks the model, or cannot build it without weights.")
    transformers.AutoConfig.for_model(kind, **settings).save_pretrained(tmp_path)
    with ModelFile(tmp_path) as file:
        model = build_model(file, Request(warn=pytest.fail)).model
    made = made_up_inputs(model, Sizes({}), Request(warn=pytest.fail))[0]
    assert {name: made[name].shape for name in inputs} == inputs


def test_the_command_says_which_sizes_it_used(tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["summary", str(folder(tmp_path)), "--dim", "seq=5", "--scope", "model"])
    assert "Figures are for batch=1, seq=5." in capsys.readouterr().out
    with pytest.raises(errors.UsageError, match=r"no dimension 'height'.*batch, seq"):
        exporter.summary(tmp_path, dims={"height": 3})
    exporter.export_to_tensorboard(tmp_path / "config.json", tmp_path / "runs")
    assert figures(tmp_path / "runs")["dims"] == {"batch": 1, "seq": 128}
    with pytest.raises(errors.UsageError, match="read with seq=128"):
        exporter.summary(tmp_path / "runs", dims={"seq": 3})


def test_the_dtype_is_the_configs_and_random_state_is_kept(tmp_path):
    state = torch.get_rng_state()
    found = figures(folder(tmp_path, torch_dtype="bfloat16"))
    assert found["weight_bytes"] == 2 * found["parameters"]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.skipif(IS_OLD, reason="routing needs tensors' values")
def test_a_token_meets_only_its_own_experts(tmp_path):
    mixture = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"]}
    mixture |= {"num_local_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 2}
    dense, routed = figures(folder(tmp_path)), figures(folder(tmp_path, **mixture))
    assert routed["macs"] - dense["macs"] == 2 * 128 * (3 * 16 * 24 + 16 * 4)


@pytest.mark.parametrize("measure", [exporter.summary, exporter.memory])
@pytest.mark.skipif(IS_OLD, reason="GPT-2's own mask makes the call fail, weights or not")
def test_a_text_past_the_table_of_positions_is_warned_of(measure, tmp_path):
    measure(folder(tmp_path, max_position_embeddings=8), dims={"seq": 9}, strict=True)  # Rotary.
    transformers.GPT2Config(n_positions=8, n_embd=8, n_head=2, n_layer=1).save_pretrained(tmp_path)
    measure(tmp_path, dims={"seq": 8}, strict=True)
    with pytest.warns(errors.ExportWarning, match="for 8 positions, so a real run on 9 fails"):
        measure(tmp_path, dims={"seq": 9})


def test_code_in_the_folder_never_runs(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    plain = figures(folder(tmp_path))
    assert figures(folder(tmp_path, **own, _attn_implementation="flash_attention_2")) == plain
    with pytest.raises(errors.UnsupportedModelError, match="code of its own"):
        exporter.read(folder(tmp_path, model_type="own", **own))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"model_type": "newer"}, errors.MissingDependencyError, "no model of type 'newer'"),
        ({"hidden_size": "wide"}, errors.UnsupportedModelError, "cannot build"),
        ({"num_hidden_layers": 10**9}, errors.LimitError, "layers"),
        ({"architectures": 3}, errors.DamagedModelError, "'architectures' is not a list"),
    ],
)
def test_a_bad_config_gets_one_message(tmp_path, settings, error, message):
    with pytest.raises(error, match=message):
        exporter.read(folder(tmp_path, **settings))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("value", [None, -1, 0, 1.5, "x", [], [[1]], {"a": {}}])
def test_a_damaged_config_gives_a_graph_or_an_export_error(tmp_path, value):
    refused = 0
    for key in ("model_type", "architectures", "torch_dtype", "rope_scaling", *TEXT):
        try:
            assert exporter.read(folder(tmp_path, **{key: value})).nodes
        except errors.ExportError:
            refused += 1
    assert refused


def test_without_transformers_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(errors.MissingDependencyError, match="pip install transformers torch"):
        exporter.read(folder(tmp_path))


def test_a_model_on_the_hub():
    hub_file("openai-community/gpt2", "config.json")
    block = 12 * 768**2 + 13 * 768
    expected = (50257 + 1024 + 2) * 768 + 12 * block
    assert figures("hf://openai-community/gpt2")["parameters"] == expected


def test_building_a_model_reaches_no_server(tmp_path, monkeypatch):
    session = require("huggingface_hub").get_session()
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setattr(
            transformers.LlamaForCausalLM, "post_init", lambda _: session.get(address, timeout=1)
        )
        with pytest.raises(errors.UnsupportedModelError, match="we never fetch"):
            exporter.read(folder(tmp_path))
        assert select.select([server], [], [], 0)[0] == []


def test_settings_that_lead_to_code_do_not_reach_transformers(tmp_path):
    settings = {"attribute_map": {"x": "auto_map"}, "x": {"AutoModel": "own.Model"}}
    folder(tmp_path, model_args={"checkpoint_path": "own.pt", "depth": 2}, **settings)
    with ModelFile(tmp_path) as file:
        config = build_model(file, Request(warn=pytest.fail)).model.config
    assert (config.model_args, getattr(config, "auto_map", None)) == ({"depth": 2}, None)


def test_what_else_the_folder_holds_changes_nothing(tmp_path):
    plain = figures(folder(tmp_path))
    require("safetensors.torch").save_file({"a": torch.ones(1)}, tmp_path / "model.safetensors")
    torch.save({"a": torch.ones(1)}, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.onnx").write_bytes(resnet().SerializeToString())
    for logdir in (tmp_path, tmp_path / "runs/first"):
        with require("torch.utils.tensorboard").SummaryWriter(str(logdir)) as writer:
            writer.add_scalar("loss", 1.0)
    assert figures(tmp_path) == plain


def test_an_export_takes_sizes(tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(folder(tmp_path)), "--dim", "seq=5", "--logdir", f"{tmp_path}/runs"])
    assert figures(tmp_path / "runs")["dims"] == {"batch": 1, "seq": 5}


@pytest.mark.skipif(IS_OLD, reason="It lacks these models")
@pytest.mark.filterwarnings("ignore::exporter.errors.DataDependentWarning")
@pytest.mark.parametrize(
    ("config", "settings", "inputs"),
    [
        ("EncodecConfig", {"num_filters": 2, "codebook_size": 4}, (1, 1, 16_000)),
        ("SwitchTransformersConfig", {"num_layers": 2, "num_decoder_layers": 2, "d_ff": 8}, None),
        ("BambaConfig", {"num_hidden_layers": 2, "attn_layer_indices": [1]}, None),
    ],
)
def test_a_model_that_reads_its_buffers_or_its_routes_is_followed(
    config, settings, inputs, tmp_path
):
    config = getattr(transformers, config)(**settings)
    config.save_pretrained(tmp_path)
    found = exporter.summary(tmp_path)
    with torch.device("cpu" if inputs else "meta"):
        model = transformers.AutoModel.from_config(config).eval()
    assert found.parameters == sum(each.numel() for each in model.parameters())
    if inputs:
        assert found.macs == exporter.summary(model, torch.ones(inputs)).macs
