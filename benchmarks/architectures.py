"""Small models of many designs, each with its example inputs as keywords."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Built = tuple[torch.nn.Module, dict[str, Any]]

_TEXT = {
    "vocab_size": 99,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
}
_DECODER = {**_TEXT, "num_key_value_heads": 2, "use_cache": False, "pad_token_id": 0}
_TWO_STACKS = {"d_model": 32, "use_cache": False} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 3), ("attention_heads", 4), ("ffn_dim", 48))
}
_STAGES = {"hidden_sizes": [16, 32, 64, 128], "depths": [2, 3, 4, 2]}
_BACKBONE = {"model_type": "resnet", "embedding_size": 8, **_STAGES}


def _transformers(kind: str, head: str, inputs: str, **config: Any) -> Built:
    import transformers

    settings = transformers.AutoConfig.for_model(kind, **config)
    model = getattr(transformers, f"AutoModel{head}").from_config(settings)
    tokens = torch.ones(1, 6, dtype=torch.long)
    examples = {
        "input_ids": tokens,
        "attention_mask": torch.tensor([[1, 1, 1, 1, 1, 0]]),
        "decoder_input_ids": tokens[:, :5],
        "pixel_values": torch.randn(1, 3, 64, 64),
        "input_features": torch.randn(1, 80, 20),
        "input_values": torch.randn(1, 2000),
    }
    return model.eval(), {name: examples[name] for name in inputs.split()}


def _text(kind: str, **config: Any) -> Callable[[], Built]:
    return partial(_transformers, kind, "", "input_ids attention_mask", **_TEXT | config)


def _decoder(kind: str, **config: Any) -> Callable[[], Built]:
    return partial(_transformers, kind, "ForCausalLM", "input_ids", **_DECODER | config)


def _image(kind: str, head: str = "ForImageClassification", **config: Any) -> Callable[[], Built]:
    return partial(_transformers, kind, head, "pixel_values", **config)


def _unet() -> Built:
    from diffusers import UNet2DModel

    model = UNet2DModel(
        block_out_channels=(16, 32, 48),
        down_block_types=("DownBlock2D", "DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
        norm_num_groups=8,
    )
    return model.eval(), {"sample": torch.randn(1, 3, 16, 16), "timestep": torch.tensor([3])}


def _dit() -> Built:
    from diffusers import DiTTransformer2DModel

    model = DiTTransformer2DModel(4, 8, num_layers=4, sample_size=8)
    conditions = {"timestep": torch.tensor([3]), "class_labels": torch.tensor([1])}
    return model.eval(), {"hidden_states": torch.randn(1, 4, 8, 8), **conditions}


ARCHITECTURES: dict[str, Callable[[], Built]] = {
    "bert": _text("bert", num_hidden_layers=6),
    "distilbert": _text("distilbert", hidden_dim=48),
    "deberta-v2": _text("deberta-v2"),
    "mpnet": _text("mpnet"),
    "gpt2": _decoder("gpt2"),
    "llama": _decoder("llama"),
    "mixtral": _decoder("mixtral", num_local_experts=4),
    "gemma2": _decoder("gemma2", head_dim=8),
    "gpt_neox": _decoder("gpt_neox"),
    "opt": _decoder("opt", ffn_dim=48, word_embed_proj_dim=32),
    "t5": partial(
        _transformers, "t5", "ForSeq2SeqLM", "input_ids decoder_input_ids",
        vocab_size=99, d_model=32, d_kv=8, d_ff=48, num_layers=3, num_heads=4, use_cache=False,
    ),
    "whisper": partial(
        _transformers, "whisper", "", "input_features decoder_input_ids",
        max_source_positions=10, **_TWO_STACKS,
    ),
    "wav2vec2": partial(_transformers, "wav2vec2", "", "input_values", conv_dim=[16] * 7, **_TEXT),
    "vit": _image("vit", image_size=64, **_TEXT),
    "swin": _image(
        "swin", image_size=64, embed_dim=8, depths=[2, 2, 4], num_heads=[2, 2, 4], window_size=2
    ),
    "segformer": _image("segformer", "ForSemanticSegmentation"),
    "resnet": _image("resnet", embedding_size=8, **_STAGES),
    "regnet": _image("regnet", groups_width=8, **_STAGES),
    "convnext": _image("convnext", **_STAGES),
    "mobilenet_v2": _image("mobilenet_v2"),
    "efficientnet": _image(
        "efficientnet", width_coefficient=0.5, depth_coefficient=1.0, hidden_dim=640
    ),
    "mobilevit": _image("mobilevit"),
    "detr": _image("detr", "ForObjectDetection", backbone_config=_BACKBONE, **_TWO_STACKS),
    "unet": _unet,
    "dit": _dit,
}  # fmt: skip
