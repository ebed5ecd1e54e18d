import json
from pathlib import Path

import onnx
import pytest

from examples.resnet import resnet
from tests.support.contract import logged
from tests.support.page import contents


@pytest.fixture(autouse=True)
def _with_an_edited_model(_in_a_folder_with_a_model):
    model = resnet()
    model.graph.node[1].op_type = "Tanh"
    onnx.save(model, "edited.onnx")


def test_the_exit_status_says_same_different_or_error(tbexport):
    assert tbexport("diff", "model.onnx", "model.onnx") == (
        0,
        "No differences. The values of weights are not compared.\n",
        "",
    )
    status, out, _ = tbexport("diff", "model.onnx", "edited.onnx")
    assert (status, "op: Relu -> Tanh" in out) == (1, True)
    status, out, error = tbexport("diff", "model.onnx", "absent.onnx")
    assert (status, out, "absent.onnx does not exist" in error) == (2, "", True)


def test_json_stays_json_beside_a_log_and_a_drawing(tbexport):
    flags = "--json", "--logdir", "merged", "-o", "merged.dot"
    status, out, _ = tbexport("diff", "model.onnx", "edited.onnx", *flags)
    assert (status, [edit["op"] for edit in json.loads(out)["changed"]]) == (1, ["Tanh"])
    assert [node.op for node in logged("merged").Graph().node if "status" in node.attr] == ["Tanh"]
    assert "Tanh" in Path("merged.dot").read_text()


def test_the_page_names_both_sides_and_the_log_says_where_to_click(tbexport):
    _, _, advice = tbexport("diff", "model.onnx", "edited.onnx", "-o", "a.html", "--logdir", "runs")
    sides = contents(Path("a.html").read_bytes())["sides"]
    assert sides == [["Before", "model.onnx"], ["After", "edited.onnx"]]
    assert (advice.count("\n"), "Color by > XLA cluster" in advice) == (1, True)


def test_either_side_can_be_a_logdir(tbexport):
    tbexport("export", "model.onnx", "edited.onnx", "--logdir", "runs")
    assert tbexport("diff", "runs/model", "model.onnx")[0] == 0
    assert tbexport("diff", "runs/model", "runs/edited") == tbexport(
        "diff", "model.onnx", "edited.onnx"
    )


def test_two_versions_of_one_script_are_both_loaded(tbexport):
    for folder, length in (("old", 1), ("new", 2)):
        Path(folder).mkdir()
        Path(folder, "net_size.py").write_text(f"LENGTH = {length}")
        Path(folder, "net.py").write_text(
            "from net_size import LENGTH\nfrom tests.support.samples import chain\n"
            "print('loading')\nnet = chain(LENGTH)"
        )
    status, out, _ = tbexport("diff", "old/net.py:net", "new/net.py:net", "--json")
    assert (status, len(json.loads(out)["added"])) == (1, 1)
