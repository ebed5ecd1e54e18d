"""Fine-tuning and serving from a config, against the libraries that really do them."""

import copy
import json

import pytest

import exporter
from exporter.errors import ModelNotFoundError, UsageError
from tests.readers.pytorch.models import model_of, nn, torch
from tests.support.memory import decoder, real_peak, stored_bytes, tokens
from tests.support.needs import require

LINEAR = 3 * (2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 192)
"""The weights of the decoder's blocks."""
OTHERS = 2 * 500 * 64 + 7 * 64


def parts(model, inputs=None, **settings):
    return exporter.memory(model, inputs, device="cpu", **settings).to_dict()["parts_at_most"]


def folder(path, **settings):
    config = decoder().config.to_dict() | {"architectures": ["LlamaForCausalLM"]}
    (path / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"} | settings))
    return path


def test_a_dtype_is_as_if_the_model_were_cast():
    model, batch = decoder(), tokens(labels=True)
    ours = exporter.memory(model, batch, training=True, dtype="bf16").peak_bytes
    assert ours == exporter.memory(model.bfloat16(), batch, training=True).peak_bytes


@pytest.mark.parametrize("by_rank", [True, False])
def test_lora_is_as_peft_trains_it(by_rank):
    peft = require("peft")
    model, batch = decoder().bfloat16(), tokens(labels=True)
    config = peft.LoraConfig(r=8, target_modules="all-linear" if by_rank else ["q_proj", "up_proj"])
    names = list(model.state_dict())
    ours = exporter.memory(model, batch, training=True, lora=8 if by_rank else config)
    assert (list(model.state_dict()), hasattr(model, "peft_config")) == (names, False)
    adapted = peft.get_peft_model(copy.deepcopy(model), config)
    trained = sum(each.nbytes for each in adapted.parameters() if each.requires_grad)
    assert ours.to_dict()["parts_at_most"]["gradients"] == trained
    real = real_peak(adapted, (), batch, torch.optim.AdamW)
    assert ours.peak_bytes == pytest.approx(real, rel=0.03)


def test_an_adapters_folder(tmp_path):
    peft = require("peft")
    adapted = peft.get_peft_model(decoder(), peft.LoraConfig(r=4, target_modules=["v_proj"]))
    adapted.peft_config["default"].base_model_name_or_path = str(tmp_path)
    adapted.peft_config["default"].save_pretrained(tmp_path / "adapter")
    with pytest.raises(ModelNotFoundError, match=r"config\.json beside it"):
        exporter.summary(tmp_path / "adapter")
    folder(tmp_path)
    trained, total = adapted.get_nb_trainable_parameters()
    assert exporter.summary(tmp_path / "adapter").parameters == total
    assert parts(tmp_path / "adapter", training=True)["gradients"] == 4 * trained


@pytest.mark.parametrize(
    ("config", "bits"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 32}, 4 + 20 / 32),
        ({"quant_method": "gptq", "bits": 8, "group_size": 64}, 8 + 24 / 64),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5),
        ({"quant_method": "bitsandbytes", "bnb_4bit_use_double_quant": True}, 4.127),
        ({"quant_method": "fp8", "weight_block_size": [32, 32]}, 8 + 32 / 1024),
        ({"quant_method": "fp8", "modules_to_not_convert": ["self_attn", "layers.*.mlp"]}, 16),
    ],
)
def test_a_quantised_folder_counts_as_it_is_stored(tmp_path, config, bits):
    folder(tmp_path, quantization_config=config)
    expected = pytest.approx(LINEAR * bits / 8 + 2 * OTHERS, rel=0.001)
    assert parts(tmp_path)["weights"] == expected
    assert exporter.summary(tmp_path).to_dict()["weight_bytes"] == expected
    assert parts(tmp_path, quantization="none")["weights"] == 2 * (LINEAR + OTHERS)


def test_an_unknown_method_leaves_the_verdict_open_between_its_bounds(tmp_path):
    folder(tmp_path, quantization_config={"quant_method": "new"}, max_position_embeddings=8)
    limits = (2 * OTHERS, 2 * OTHERS + LINEAR, 3 * (OTHERS + LINEAR))
    settings = {"device": "cpu", "dims": {"seq": 2}}
    assert [exporter.memory(tmp_path, fits=x, **settings).fits for x in limits] == [
        False,
        None,
        True,
    ]


def test_qlora_unpacks_a_weight_at_a_time_and_saves_no_cast_of_one():
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(8)))
    settings = {"training": True, "quantization": "nf4", "autocast": "bfloat16"}
    found = parts(model, torch.ones(1, 1024), lora=1, **settings)
    assert found["weights"] == 8 * (1024 * 1024 * 4.5 / 8 + 2 * 4096)
    assert found["temporaries"] == pytest.approx(2 << 20, rel=0.05)
    assert found["saved"] < 1 << 20
    with pytest.raises(UsageError, match="--lora"):
        parts(model, torch.ones(1, 1024), **settings)


def test_optimizers_with_8_bits_of_state():
    kind = require("torchao.optim").AdamW8bit
    model, x = nn.Linear(256, 256, bias=False), torch.ones(2, 256)
    for optimizer in kind, "paged_adamw_8bit", "adamw_bnb_8bit":
        found = parts(model, x, training=True, optimizer=optimizer)
        assert found["optimizer"] == 2 * (256 * 256 + 4 * 256)


def test_an_optimizer_of_bitsandbytes_keeps_the_bits_that_it_was_given():
    model = nn.Linear(256, 256, bias=False)
    optimizer = type("AdamW", (torch.optim.AdamW,), {"__module__": "bitsandbytes.optim"})(
        model.parameters()
    )
    optimizer.args = type("Arguments", (), {"optim_bits": 8})
    found = parts(model, torch.ones(2, 256), training=True, optimizer=optimizer)
    assert found["optimizer"] == 2 * (256 * 256 + 4 * 256)


def test_accumulated_gradients_are_there_from_the_start():
    model, x = nn.Sequential(*(nn.Linear(256, 256) for _ in range(8))), torch.ones(512, 256)
    ours = exporter.memory(model, x, training=True, optimizer="none", gradient_accumulation=4)

    class Keeping(torch.optim.SGD):
        def zero_grad(self):
            pass

    real = real_peak(model, (x,), None, Keeping) + stored_bytes(model)
    assert ours.peak_bytes == pytest.approx(real, rel=0.02)


def test_deepspeed_has_float32_master_weights():
    model = nn.Sequential(*(nn.Linear(100, 100, bias=False) for _ in range(4))).bfloat16()
    found = parts(model, torch.ones(1, 100).bfloat16(), training=True, ranks=4, sharding="zero1")
    assert found["optimizer"] == pytest.approx(12 * 40_000 / 4, abs=16)


def test_checkpointing_of_timm():
    model = require("timm").create_model("vit_tiny_patch16_224", depth=4, img_size=64)
    x = torch.ones(16, 3, 64, 64)
    ours = exporter.memory(model, x, training=True, optimizer="sgd", checkpointing=True)
    assert not model.grad_checkpointing
    model.set_grad_checkpointing()
    assert ours.peak_bytes == pytest.approx(real_peak(model, (x,), None, torch.optim.SGD), rel=0.05)


def test_a_folder_of_diffusers(tmp_path):
    blocks = {
        "down_block_types": ["CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D"],
    }
    model = require("diffusers").UNet2DConditionModel(
        sample_size=16, block_out_channels=[32], cross_attention_dim=24, **blocks
    )
    model.save_config(tmp_path)
    assert exporter.summary(tmp_path).parameters == model.num_parameters()
    plain, lean = (parts(tmp_path, training=True, checkpointing=x)["saved"] for x in (False, True))
    assert lean < plain / 2


def generated_peak(model, prompt, count):
    settings = {"max_new_tokens": count, "min_new_tokens": count, "pad_token_id": 499}
    writer = model_of(lambda self, x: self.model.generate(x, **settings), model=model)
    return real_peak(writer, (prompt,))


@pytest.mark.parametrize(("length", "count"), [(256, 1), (256, 2), (256, 4), (2, 80)])
def test_generating_is_as_transformers_does_it(length, count):
    model, prompt = decoder().eval(), tokens(8, length)["input_ids"] % 499
    result = exporter.memory(model, prompt, generate=count)
    assert result.peak_bytes == pytest.approx(generated_peak(model, prompt, count), rel=0.05)
    assert result.to_dict()["kv_cache"]["bytes"] == 8 * (length + count - 1) * 3 * 2 * 32 * 4


def test_the_largest_batch_and_the_longest_context(tmp_path):
    def measured(batch=2, seq=100, **settings):
        return exporter.memory(tmp_path, generate=50, dims={"batch": batch, "seq": seq}, **settings)

    folder(tmp_path)
    result = measured(fits="3MB")
    batch, seq = result.largest_batch, result.longest_context - 50
    assert measured(batch).peak_bytes <= 3e6 < measured(batch + 1).peak_bytes
    assert measured(seq=seq).peak_bytes <= 3e6 < measured(seq=seq + 1).peak_bytes
    assert measured(fits="1GB").longest_context == decoder().config.max_position_embeddings


def test_an_encoder_and_a_decoder_generate():
    transformers = require("transformers")
    config = transformers.T5Config(vocab_size=99, d_model=32, d_kv=8, d_ff=32, num_layers=2)
    model = transformers.T5ForConditionalGeneration(config)
    found = exporter.memory(model, torch.ones(1, 10, dtype=torch.long), generate=30).to_dict()
    assert found["kv_cache"]["bytes"] == (10 + 30) * 2 * 2 * 64 * 4


def test_tensor_parallelism_divides_matrices_and_heads(tmp_path):
    whole, rank = (
        parts(folder(tmp_path), generate=8, **x) for x in ({}, {"ranks": 4, "sharding": "tp"})
    )
    assert rank["weights"] == 2 * ((LINEAR + 2 * 500 * 64) / 4 + 7 * 64)
    assert rank["kv_cache"] == whole["kv_cache"] / 2  # It has only two heads.


def test_a_vision_language_folder_gets_an_image(tmp_path):
    transformers = require("transformers")
    vision = transformers.CLIPVisionConfig(
        hidden_size=24,
        intermediate_size=8,
        num_hidden_layers=2,
        image_size=32,
        patch_size=8,
        num_attention_heads=2,
    )
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=decoder().config, image_token_index=7
    )
    config.architectures = ["LlavaForConditionalGeneration"]
    config.save_pretrained(tmp_path)
    if not hasattr(transformers.LlavaForConditionalGeneration, "get_image_features"):
        pytest.skip("This version cannot say how many tokens an image has.")
    cache = exporter.memory(tmp_path, dims={"seq": 10}, device="cpu").to_dict()["kv_cache"]
    assert cache["bytes"] == (10 + 4 * 4) * cache["bytes_per_token"]


def test_a_setting_leaves_a_folders_inputs_to_us(tmp_path):
    found = parts(folder(tmp_path, dtype="float32"), dims={"seq": 64}, kwargs={"use_cache": False})
    assert (found["outputs"], "kv_cache" in found) == (64 * 500 * 4, False)


def test_a_list_of_images_is_a_batch():
    model = model_of(lambda self, images: self.conv(torch.stack(images)), conv=nn.Conv2d(3, 4, 1))
    batch = exporter.memory(model, ([torch.ones(3, 32, 32)],), fits="1MB").largest_batch
    low, high = (
        exporter.memory(model, ([torch.ones(3, 32, 32) for _ in range(count)],)).peak_bytes
        for count in (batch, batch + 1)
    )
    assert low <= 1e6 < high
