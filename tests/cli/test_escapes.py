"""Terminal escapes in a model are shown, never obeyed. `scripts/fuzz.py` checks each reader's."""

from pathlib import Path

import pytest

from exporter import export_to_tensorboard
from exporter.ir import GraphBuilder
from tests.support.onnx_models import parse

ESCAPES = "\x1b]0;title\x07\x9b2J\r"


@pytest.fixture
def _models():
    builder, text = GraphBuilder(ESCAPES), f"a{ESCAPES}"
    weight = builder.parameter(text, text, (2, text), (text,))
    node = builder.node(text, text, (text,), [builder.input(text, text, (text,)), weight])
    node.attrs[text] = node.device = node.source = text
    builder.output(text, node.add_output(text, (text, 2), layout=text, name=text))
    export_to_tensorboard(builder.graph, "log", name=text)
    export_to_tensorboard(builder.graph, f"runs/{text}")
    export_to_tensorboard(builder.graph, "runs/other")

    model = parse("g (float[1] x) => (y) { y = custom.Mystery (x) }")
    model.graph.node[0].name = model.graph.node[0].op_type = text
    Path("warns").write_bytes(model.SerializeToString())
    Path("broken").write_text(f'node {{ op: "Neg" }}\nnode {{ {text}')


@pytest.mark.usefixtures("_models")
@pytest.mark.parametrize(
    "command",
    [
        "export warns",
        "export warns --strict",
        "export broken",
        "export runs",
        "export log --option graph=absent",
        "draw warns -o picture.dot",
        "summary log",
        "summary log --json",
        "summary log --dim absent=1",
        "diff log model.onnx",
        "diff log model.onnx --json",
    ],
)
def test_no_sub_command_prints_one(tbexport, command):
    _, out, err = tbexport(*command.split())
    assert (out + err).replace("\n", "").isprintable()
    assert "1b" in out + err
