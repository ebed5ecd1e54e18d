"""Small models of any `transformers` architecture, with inputs that they run on."""

import inspect
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig
from transformers.models.auto import modeling_auto

MOST_PARAMETERS = 200_000_000
TOKENS = 8

_LAYERS = """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth
    num_decoder_layers num_encoder_layers"""
_WIDTHS = """hidden_size d_model n_embd embed_dim dim emb_dim embedding_size intermediate_size d_ff
    ffn_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size ffn_hidden_size d_inner
    shared_expert_intermediate_size intermediate_size_mlp out_hidden_size"""
_HEADS = """num_attention_heads num_heads n_head n_heads encoder_attention_heads num_key_value_heads
    decoder_attention_heads"""
_EXPERTS = "num_experts num_local_experts n_routed_experts moe_num_experts"

_SHALLOW = {
    **dict.fromkeys(_LAYERS.split(), 2),
    **dict.fromkeys(_EXPERTS.split(), 4),
    **dict.fromkeys(("num_experts_per_tok", "moe_topk", "moe_k"), 2),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace"), 1),
}
_NARROW = {**_SHALLOW, **dict.fromkeys(_WIDTHS.split(), 64), **dict.fromkeys(_HEADS.split(), 2)}
_SIZES = (
    {**_NARROW, "head_dim": 32, "d_kv": 32},
    {**_NARROW, **dict.fromkeys(_WIDTHS.split(), 256)},
    {name: size for name, size in _NARROW.items() if name not in _LAYERS.split()},
    _SHALLOW,
    {},
)
"""The upper limits on a config's fields. Each set is tried in turn, until the model runs."""

_UNSET = {
    **dict.fromkeys(("num_key_value_heads", "num_experts_per_tok", "n_shared_experts"), 2),
    "n_routed_experts": 4,
    "head_dim": 32,
    "vocab_size": 100,
    "prediction_length": 4,
}
"""For the fields that some configs leave for a checkpoint to set."""


def architectures() -> dict[str, str]:
    """Return each model type's class: the base model or, where there is none, one with a head."""
    tables = [table for name, table in vars(modeling_auto).items() if name.endswith("_NAMES")]
    found: dict[str, str] = {}
    for table in [modeling_auto.MODEL_MAPPING_NAMES, *tables]:
        for kind, names in table.items():
            name = names if isinstance(names, str) else names[0]
            if not name.endswith("Config"):
                found.setdefault(kind, name)
    return dict(sorted(found.items()))


def build(kind: str, class_name: str) -> tuple[torch.nn.Module, dict[str, Any]]:
    """Return a model and keyword arguments on which it has run, or raise the first obstacle."""
    cls, errors = getattr(transformers, class_name), []
    for sizes in _SIZES:
        try:
            model = _model(cls, _shrink(transformers.AutoConfig.for_model(kind), sizes))
        except Exception as error:
            errors.append(error)
            continue
        for inputs in _examples(model):
            try:
                with torch.no_grad():
                    model(**inputs)
                return model, inputs
            except Exception as error:
                errors.append(error)
    raise errors[0] if errors else ValueError("it takes no input that we can make")


def _model(cls: type, config: PreTrainedConfig) -> torch.nn.Module:
    with torch.device("meta"):
        count = sum(each.numel() for each in cls(config).parameters())
    if count > MOST_PARAMETERS:
        raise MemoryError(f"it has {count:,} parameters")
    torch.manual_seed(0)
    return cls(config).eval()


def _shrink(config: PreTrainedConfig, sizes: dict[str, int]) -> PreTrainedConfig:
    """Make the config anew, so that it works out again what follows from the changed fields."""
    fields = vars(config)
    changes: dict[str, Any] = {
        name: sizes[name]
        for name, value in fields.items()
        if name in sizes and type(value) is int and value > sizes[name]
    }
    depths = {fields[name]: changes[name] for name in _LAYERS.split() if name in changes}
    for name, value in fields.items():
        if value is None and name in _UNSET and sizes is _SIZES[0]:
            changes[name] = _UNSET[name]
        elif isinstance(value, PreTrainedConfig):
            changes[name] = _shrink(value, sizes).to_dict()
        elif isinstance(value, list) and len(value) in depths and "layer" in name:
            changes[name] = [*value[: depths[len(value)] - 1], value[-1]]
        elif name == "depths" and "depth" in sizes:
            changes[name] = [min(each, 2) for each in value]
    return type(config)(**changes)


def _examples(model: torch.nn.Module) -> Iterator[dict[str, Any]]:
    """Yield combinations of the kinds of input that the model takes, the fullest first."""
    taken = inspect.signature(model.forward).parameters
    groups = [
        [{name: each for name, each in option.items() if name in taken} for option in options]
        for options in _options(model.config)
        if any(next(iter(option)) in taken for option in options)
    ]
    for count in range(len(groups), 0, -1):
        for chosen in itertools.combinations(groups, count):
            for parts in itertools.product(*chosen):
                inputs = {name: each for part in parts for name, each in part.items()}
                if "input_ids" in inputs and "pixel_values" in inputs:
                    with suppress(Exception):  # Not every model with both has image tokens.
                        inputs = _with_image_tokens(model, inputs)
                yield inputs


def _with_image_tokens(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """Return inputs whose text has a place for each of the image's features."""
    token, image = model.config.image_token_id, {"pixel_values": inputs["pixel_values"]}
    image |= {name: each for name, each in inputs.items() if name == "image_grid_thw"}
    with torch.no_grad():
        features = model.get_image_features(**image, return_dict=True).pooler_output
    count = sum(each[..., 0].numel() for each in features)
    ids = torch.cat([torch.full((1, count), token), inputs["input_ids"]], 1)
    if "mm_token_type_ids" in inspect.signature(model.forward).parameters:
        image["mm_token_type_ids"] = (ids == token).int()
    return {"input_ids": ids, **image}


def _options(config: PreTrainedConfig) -> list[list[dict[str, torch.Tensor]]]:
    """Return, for each kind of input, the forms in which models take it."""

    def setting(default: int, *names: str) -> int:
        parts = [getattr(config, name, None) for name in ("vision_config", "audio_config")]
        found = (getattr(part, name, None) for part in (*parts, config) for name in names)
        value = next(filter(None, found), default)
        return value[0] if isinstance(value, list | tuple) else value

    ids = torch.arange(3, 3 + TOKENS)[None]
    mask = (torch.arange(TOKENS) < TOKENS - 1).long()[None]
    side, channels = setting(224, "image_size"), setting(3, "num_channels")
    frames, bins = setting(2, "num_frames"), setting(80, "num_mel_bins", "input_feat_per_channel")
    steps, series = setting(32, "context_length"), setting(1, "num_input_channels")
    sound = [
        (1, bins, 2 * setting(32, "max_source_positions")),
        (1, 64, bins),
        (1, 64, setting(160, "feature_projection_input_dim")),
    ]
    shapes = {
        "pixel_values": [(1, channels, side, side), (1, frames, channels, side, side)],
        "pixel_values_videos": [(1, 2, channels, side, side)],
        "input_values": [(1, 4000), (1, 1, 4000), (1, setting(64, "max_length"), bins)],
        "input_features": sound,
        "past_values": [(1, steps, series), (1, steps)],
    }
    patch = channels * setting(1, "temporal_patch_size") * setting(14, "patch_size") ** 2
    patches, grid = torch.rand(16, patch), torch.tensor([[1, 4, 4]])
    return [
        [
            {"image_grid_thw": grid, "pixel_values": patches},
            {"grid_thw": grid, "pixel_values": patches, "hidden_states": patches},
        ],
        [{"qformer_input_ids": ids}],
        [{"input_ids": ids, "attention_mask": mask}, {"input_ids": ids}],
        [{"decoder_input_ids": ids[:, :4]}],
        [{"bbox": torch.tensor([1, 2, 3, 4]).repeat(1, TOKENS, 1)}],
        *([{name: torch.rand(shape)} for shape in each] for name, each in shapes.items()),
    ]
