import json

import pytest

import exporter
from exporter.errors import UnsupportedModelError
from tests.support.tensorrt_models import engine


def test_a_tensor_that_is_written_in_parts_has_an_edge_from_each(tmp_path):
    (path := tmp_path / "m.json").write_text(json.dumps(engine()))
    head = exporter.read(path).outputs[0].inputs[0].producer
    assert [each.path for each in head.producers()] == [
        "left/Conv + Relu",
        "right/Conv",
        "head/Weights",
    ]
    assert (head.attrs["Precision"], head.attrs["TacticValue"]) == ("float16", "0x1")
    summary = exporter.summary(path, strict=True)
    assert (summary.parameters, summary.macs) == (6 + 12 + 30, 48 * 64)


def test_a_file_of_names_alone_says_how_to_get_more(tmp_path):
    (path := tmp_path / "m.json").write_text('{"Layers": ["Conv_0"], "Bindings": ["x"]}')
    with pytest.raises(UnsupportedModelError, match="profilingVerbosity=detailed"):
        exporter.read(path)
