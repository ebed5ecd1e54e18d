from pathlib import Path

import pytest

from exporter import draw


def test_the_flags_are_the_functions_arguments(tbexport):
    status, out, _ = tbexport(
        *("draw", "model.onnx", "-o", "model.dot", "--style", "ports", "--depth", 1),
        *("--direction", "LR", "--no-edge-labels", "--graph-attr", "label=a=b"),
        *("--node-attr", "fontname=Times", "--edge-attr", "color=red"),
    )
    expected = draw(
        "model.onnx",
        style="ports",
        depth=1,
        direction="LR",
        edge_labels=False,
        graph_attrs={"label": "a=b"},
        node_attrs={"fontname": "Times"},
        edge_attrs={"color": "red"},
    )
    assert (status, out) == (0, "Drew model.onnx in model.dot\n")
    assert Path("model.dot").read_bytes() == expected.source.encode()


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["-o", "model.txt"], "extension"), (["-o", "a.dot", "--node-attr", "red"], "fontname=Times")],
)
def test_a_wrong_flag_is_one_message(tbexport, flags, message):
    status, _, err = tbexport("draw", "model.onnx", *flags)
    assert (status, err.count("\n")) == (2, 1)
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]


def test_a_cut_draws_only_its_part(tbexport):
    assert (
        tbexport("draw", "model.onnx", "-o", "a.dot", "--around", "head/Gemm", "--hops=0")[0] == 0
    )
    source = Path("a.dot").read_text()
    assert "Gemm" in source
    assert "Conv" not in source
