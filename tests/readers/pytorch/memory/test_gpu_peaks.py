"""Peaks that other people measured on real GPUs."""

import pytest

import exporter
from tests.support.needs import require, shared_module

require("peft")

GPUS = {
    "nanogpt_eager_autocast": "a100-80gb",
    "gpt2_checkpointing": "cuda",
    "mistral_7b_full": "a100-80gb",
    "mistral_7b_lora_batch_4": "a100-80gb",
    "resnet50_training": "v100",
    "vit_inference": "h100",
    "decode_32k_mha": "cuda",
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", GPUS)
def test_a_published_peak(name):
    if require("transformers").__version__ < "5":
        pytest.skip("The steps are rebuilt for transformers 5.")
    build, measured, _ = shared_module("cases/gpu_peaks.py").MEASURED[name]
    model, inputs, settings = build()
    result = exporter.memory(model, inputs, device=GPUS[name], fits=1, **settings)
    assert result.peak_bytes == pytest.approx(measured, rel=0.07)
