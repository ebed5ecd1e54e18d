import inspect
from xml.etree import ElementTree

import pytest

import exporter
from exporter.ir import GraphBuilder
from tests.support.needs import program, require
from tests.support.pictures import look_at

XLINK = "{http://www.w3.org/1999/xlink}"
TEMPLATE = "https://example.org/blob/{path}?a=1&b=2#L{line}"


def anchors(drawing):
    """Return the lines of each tooltip in an SVG, with its link."""
    program("dot")
    found = ElementTree.fromstring(drawing.render("svg")).iter("{http://www.w3.org/2000/svg}a")
    return [(each.get(f"{XLINK}title").split("\n"), each.get(f"{XLINK}href")) for each in found]


@pytest.mark.parametrize("style", ["compact", "ports", "variables"])
def test_a_box_tells_its_settings_and_leads_to_its_line(style, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder, odd = GraphBuilder(), r'<b>&amp; "\N\n'
    node = builder.node("scale", inputs=[builder.input("x", "int8", (2, 3))], attrs={"by": odd})
    node.source = f"{tmp_path}/my net/a.py:12"
    builder.output("y", node.add_output("float32", (2, 3)))
    drawn = anchors(exporter.draw(builder.graph, style=style, source_url=TEMPLATE))
    ((lines, link),) = (each for each in drawn if each[0][0] == "scale")
    assert lines[:4] == ["scale", f"by = {odd}", "In: int8 2x3", "Out: float32 2x3"]
    assert lines[-1] == "my net/a.py:12"
    assert link == "https://example.org/blob/my%20net/a.py?a=1&b=2#L12"


def test_a_module_that_only_calls_its_children_keeps_its_class():
    torch = require("torch")

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = torch.nn.Linear(4, 8), torch.nn.Linear(8, 4)

        def forward(self, x):
            return self.down(self.up(x))

    model, x = torch.nn.Sequential(Block(), torch.nn.Tanh()), torch.ones(1, 4)
    exported = exporter.draw(torch.export.export(model, (x,)), depth=1)
    drawing = exporter.draw(model, inputs=x, depth=1, source_url=TEMPLATE)
    for each in (drawing, exported):
        assert ("0", "Block") in [lines[:2] for lines in look_at(each).nodes]
    ((lines, link),) = (each for each in anchors(drawing) if each[0][0] == "0 Block")
    assert {"Parameters: 76", "Multiply-accumulates: 64"} <= set(lines)
    assert link.endswith(f"#L{inspect.getsourcelines(Block.forward)[1] + 1}")


def test_a_folded_keras_layer_keeps_its_class():
    keras = require("keras")
    inner = keras.Sequential([keras.layers.Dense(n) for n in (3, 4, 5)], name="body")
    drawing = exporter.draw(keras.Sequential([keras.Input((2,)), inner]), depth=1)
    assert ("body", "Sequential") in [lines[:2] for lines in look_at(drawing).nodes]


def test_a_folded_flax_module_keeps_its_class():
    jax, linen = require("jax"), require("flax.linen")

    class Block(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.Dense(3)(linen.Dense(8)(x))

    class Net(linen.Module):
        @linen.compact
        def __call__(self, x):
            return jax.numpy.tanh(Block(name="body")(x))

    x = jax.numpy.ones((1, 2))
    drawing = exporter.draw(Net().bind(Net().init(jax.random.key(0), x)), inputs=x, depth=1)
    assert ("body", "Block") in [lines[:2] for lines in look_at(drawing).nodes]
