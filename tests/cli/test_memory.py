import json
from pathlib import Path

from tests.support.needs import require


def test_the_status_says_whether_it_fits(tbexport):
    status, out, _ = tbexport("memory", "model.onnx", "--json", "-o", "memory.svg")
    peak = json.loads(out)["peak_bytes"]
    assert (status, Path("memory.svg").read_text()[:4]) == (0, "<svg")
    assert tbexport("memory", "model.onnx", "--fits", peak)[0] == 0
    status, out, _ = tbexport("memory", "model.onnx", "--fits", peak - 1)
    assert (status, "It does not fit" in out) == (1, True)


def test_a_wrong_plot_is_refused_before_reading(tbexport):
    status, _, err = tbexport("memory", "absent.onnx", "-o", "memory.pdf")
    assert (status, "svg, png" in err) == (2, True)


def test_training_a_model_in_code(tbexport):
    require("torch")
    Path("net.py").write_text("import torch\ndef build(): return torch.nn.Linear(100, 100, False)")
    flags = ("--input", "8x100", "--training", "--optimizer", "momentum", "--json")
    status, out, _ = tbexport("memory", "net.py:build", *flags)
    found = json.loads(out)["parts_at_most"]
    assert (status, found["inputs"], found["optimizer"]) == (0, 3200, 40_000)
