"""TorchScript modules and `fx.GraphModule`s."""

import io

import pytest

from exporter.errors import DataDependentWarning, ModelRunError
from tests.readers.pytorch.models import (
    NET_SCOPES,
    Net,
    ViewWriter,
    jit,
    layers_behind,
    nn,
    operands,
    ops,
    paths,
    torch,
)
from tests.readers.pytorch.oracle import judge
from tests.support.graphs import at, read

IMAGE = torch.ones(1, 2, 4, 4)
X = torch.ones(3, 4)


def reloaded(model):
    buffer = io.BytesIO()
    jit().save(jit().script(model), buffer)
    return jit().load(io.BytesIO(buffer.getvalue()))


FORMS = {
    "script": lambda model: jit().script(model),
    "loaded": reloaded,
    "method": lambda model: jit().script(model).forward,
    "trace": lambda model: jit().trace(model, IMAGE),
    "fx": torch.fx.symbolic_trace,
    "exported module": lambda model: torch.export.export(model, (IMAGE,)).module(),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_shows_the_original_model(form):
    model = Net().eval()
    graph = read(FORMS[form](model), IMAGE)
    assert [node.scope for node in graph.nodes if node.kind == "op"] == NET_SCOPES
    assert paths(graph.inputs) == ["image"]
    assert at(graph, "head/linear").attrs["module"] == "Linear"
    assert judge(graph, model, (IMAGE,)) == ([], [], 11)


@pytest.mark.parametrize("form", ["script", "trace", "exported module"])
def test_source_lines_survive(form):
    model = Net().eval()
    expected = at(read(model, IMAGE), "blocks/0/add").source
    assert at(read(FORMS[form](model), IMAGE), "blocks/0/add").source == expected


def test_an_exported_module_brings_its_inputs():
    module = torch.export.export(Net().eval(), (), {"image": IMAGE}).module()
    assert read(module).inputs[0].outputs[0].shape == IMAGE.shape


def test_compiled_parts_of_an_eager_model():
    model = Net().eval()
    expected = ops(read(model, IMAGE))
    model.blocks[0] = jit().script(model.blocks[0])
    model.blocks[1] = torch.fx.symbolic_trace(model.blocks[1])
    assert ops(read(model, IMAGE)) == expected
    assert isinstance(model.blocks[0].forward, torch.ScriptMethod)


def test_scripted_writes_through_views():
    assert layers_behind(read(jit().script(ViewWriter()), X)) == ["abc", "ab"]


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Tanh()
        self.calls = 0

    def forward(self, x, steps: int = 2):
        self.calls += 1
        states = [x]
        for _ in range(steps):
            states.append(self.cell(states[-1]))
        if x.sum() < 0:
            raise ValueError("negative")
        return {"all": torch.stack(states)}


def test_scripted_control_flow_and_state():
    model = jit().script(Looping())
    with pytest.warns(DataDependentWarning):
        graph = read(model, X)
    assert operands(at(graph, "stack")) == ["x", "cell/tanh", "cell_call2/tanh"]
    with pytest.raises(ModelRunError, match="ValueError: negative"):
        read(model, -X)
    assert model.calls == 0


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(4, 4)

    def forward(self, x):
        return self.rnn(x)[0]


def test_a_scripted_lstm_keeps_its_op():
    assert "rnn/lstm" in ops(read(jit().script(Recurrent()), X[None]))


class WithContext(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(4, 4)

    def forward(self, x):
        with torch.no_grad():
            scale = x.exp()
        return self.a(x) * scale


def test_script_that_the_interpreter_does_not_know_still_has_its_edges():
    model = WithContext()
    assert judge(read(jit().script(model), X), model, (X,)) == ([], [], 3)


def test_a_script_function():
    @jit().script
    def function(a, b):
        return a.sin() - b

    graph = read(function, (X, X))
    assert ops(graph) == ["sin", "sub"]
    assert operands(at(graph, "sub")) == ["sin", "b"]
