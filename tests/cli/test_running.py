"""The options of running, as flags."""

from pathlib import Path

import pytest

from tests.support.needs import require

MODEL = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return {result}

def build():
    torch.manual_seed(0)
    return Net(2, 3), torch.ones(1, 2)
"""


def model(result, folder="."):
    require("torch")
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "net.py").write_text(MODEL.format(result=result))
    return f"{folder}/net.py:build"


@pytest.mark.parametrize("command", [["export"], ["summary"], ["draw", "-o", "net.dot"]])
def test_each_has_a_flag(tbexport, command):
    status, _, warning = tbexport(*command, model("(-x).log()"), "--find-nan", "--profile")
    assert (status, "first op to produce NaN" in warning) == (0, True)
    status, _, warning = tbexport(*command, model("x @ self.weight.T"), "--gradients", "--values")
    assert (status, "bias" in warning) == (0, True)
    status, out, error = tbexport(*command, model("x.exp() @ self.weight"), "--partial")
    assert (status, bool(out), "RuntimeError" in error) == (2, True, True)


def test_memory_and_compare_offer_none(tbexport):
    for command in ("memory", "compare"):
        assert "--values" not in tbexport(command, "--help")[1]


@pytest.mark.parametrize("command", [["diff"], ["diff", "--weights"], ["compare"]])
def test_files_of_one_name_are_two_models(tbexport, command):
    assert tbexport(*command, model("x.exp()", "old"), model("x.sin()", "new"))[0] == 1


def test_profile_takes_a_trace_but_not_the_model_after_it(tbexport):
    pytest.importorskip("onnxruntime", minversion="1.18", reason="the model has IR version 10")
    status, printed, _ = tbexport("summary", "--profile", "model.onnx", "--device", "h100")
    assert (status, "Slowest ops" in printed, "Lower bound" in printed) == (0, True, True)
    status, _, error = tbexport("summary", "model.onnx", "--profile", "absent.json.gz")
    assert status
    assert "absent.json.gz does not exist" in error
