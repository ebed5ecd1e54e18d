import sys
from types import SimpleNamespace

import pytest

from exporter.readers.hub import fetched
from tests.support.needs import require

hub = require("huggingface_hub")


@pytest.fixture(params=["the installed release", "one that parses no addresses"], autouse=True)
def downloads(request, monkeypatch):
    monkeypatch.setattr(hub, "hf_hub_download", lambda name, _, revision: f"{name} at {revision}")
    if request.param != "the installed release":
        older = SimpleNamespace(hf_hub_download=hub.hf_hub_download)
        monkeypatch.setitem(sys.modules, "huggingface_hub", older)


@pytest.mark.parametrize(
    ("address", "meaning"),
    [
        ("hf://org/name", "org/name at None"),
        ("hf://gpt2", "gpt2 at None"),
        ("hf://models/org/name", "org/name at None"),
        ("hf://org/name@v1.0", "org/name at v1.0"),
        ("hf://org/name@refs/pr/3", "org/name at refs/pr/3"),
        ("hf://models/org/name@feat%2Fx", "org/name at feat/x"),
    ],
)
def test_an_address_names_a_model_and_a_revision(address, meaning):
    assert fetched(address) == meaning


@pytest.mark.parametrize("address", ["hf://org/name/model.onnx", "hf://datasets/org/name", "a/b"])
def test_any_other_address_is_left_to_its_file_system(address):
    assert fetched(address) == address
