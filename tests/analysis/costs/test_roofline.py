import pytest

import exporter
from exporter.errors import UsageError
from tests.support.needs import require

torch = require("torch")
nn = torch.nn
BYTES_PER_SECOND, MACS_PER_SECOND = 3350e9, 989.4e12 / 2  # Of an H100, at 16 bits.


def bound(model, *shape, dtype=torch.bfloat16):
    x = torch.ones(shape, dtype=dtype, device="meta")
    return exporter.summary(model, x, device="h100").to_dict()


@pytest.mark.parametrize(
    ("batch", "limit", "seconds"),
    [
        (1, "bandwidth", 2 * (4096 * 4096 + 2 * 4096) / BYTES_PER_SECOND),
        (8192, "arithmetic", 8192 * 4096 * 4096 / MACS_PER_SECOND),
    ],
)
def test_a_product_is_bound_by_its_weights_or_by_its_arithmetic(batch, limit, seconds):
    layer = nn.Linear(4096, 4096, bias=False, device="meta", dtype=torch.bfloat16)
    data = bound(nn.Sequential(layer), batch, 4096)
    assert data["min_seconds"] == data["scopes"][0]["min_seconds"] == pytest.approx(seconds)
    assert data["bound_by"] == limit
    assert data["max_tokens_per_second"] is None
    assert "seconds" not in data


def test_views_and_an_idle_dropout_are_free_and_a_lookup_reads_only_its_rows():
    assert (
        bound(lambda x: nn.functional.dropout(x.t()[1:], training=False), 9, 9)["min_seconds"] == 0
    )
    table = nn.Embedding(100_000, 512, device="meta")
    assert bound(table, 4, dtype=torch.long)["min_seconds"] == pytest.approx(
        2 * 4 * 512 * 4 / BYTES_PER_SECOND
    )


def test_a_decoder_reads_all_weights_but_its_table_for_each_token(tmp_path):
    config = require("transformers").LlamaConfig(
        num_hidden_layers=2, architectures=["LlamaForCausalLM"]
    )
    config.save_pretrained(tmp_path)
    result = exporter.summary(tmp_path, device="h100")
    data = result.to_dict()
    read = data["weight_bytes"] * (1 - config.vocab_size * config.hidden_size / result.parameters)
    assert data["max_tokens_per_second"] == pytest.approx(BYTES_PER_SECOND / read, rel=1e-3)
    assert "Lower bound on the H100" in str(result)


def test_an_unknown_device_is_refused_with_the_known_ones():
    with pytest.raises(UsageError, match="one of: t4"):
        exporter.summary(nn.ReLU(), torch.ones(1), device="cuda")
