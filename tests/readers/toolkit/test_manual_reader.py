"""The manual's reader gets shapes, costs and errors from public names alone."""

import json
import re

import pytest

import exporter
from exporter.errors import DamagedModelError
from exporter.readers import registry
from tests.support.needs import ROOT


@pytest.fixture
def file(tmp_path, monkeypatch):
    page, names = (ROOT / "docs/internals/adding-a-reader.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    monkeypatch.setattr(registry, "_plugins", lambda _: names["READERS"])
    return tmp_path / "model"


def test_it_has_shapes_and_costs(file):
    layers = [{"op": "dense", "name": "a", "units": 8}, {"op": "relu", "name": "b"}]
    file.write_text(json.dumps({"tiny_layers": layers, "width": 4}))
    result = exporter.summary(file, dims={"batch": 3})
    assert (result.parameters, result.macs) == (32, 3 * 32)
    assert exporter.read(file, (5, 4)).outputs[0].inputs[0].shape == (5, 8)


def test_damage_names_the_file(file):
    file.write_text('{"tiny_layers": [], "width": "wide"}')
    with pytest.raises(
        DamagedModelError, match=r"model looks like a list of tiny layers .*'width'"
    ):
        exporter.read(file)
