import inspect
import re

import pytest

import exporter
from exporter.errors import ModelRunError
from exporter.ir import Mark, validate
from tests.readers.pytorch.models import jit, linears, model_of, nn, operands, ops, paths, torch
from tests.support.graphs import only


def mismatched():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(6, 2), nn.ReLU())


def up_to_failure(model, inputs, **options):
    with pytest.raises(ModelRunError) as caught:
        exporter.read(model, inputs, partial=True, **options)
    graph = caught.value.graph
    validate(graph)
    return graph, only(node for node in graph.nodes if node.mark is Mark.FAILED)


@pytest.mark.parametrize("options", [{}, {"gradients": True, "profile": True, "find_nan": True}])
def test_the_graph_ends_at_the_op_that_failed(options):
    graph, failed = up_to_failure(mismatched(), torch.ones(3, 4), **options)
    assert ops(graph) == ["0/linear", "1/tanh", "2/linear"]
    assert operands(failed) == ["1/tanh", "2/weight", "2/bias"]
    assert failed.attrs["input_shapes"][:2] == ("input: 3x5 float32", "weight: 2x6 float32")
    assert re.match("RuntimeError: .*mat1 and mat2 shapes", failed.attrs["error"])
    assert not failed.outputs


def test_without_the_option_the_error_offers_it():
    with pytest.raises(ModelRunError, match="partial=True") as caught:
        exporter.read(mismatched(), torch.ones(3, 4))
    assert caught.value.graph is None


def test_the_export_is_written_and_the_models_own_error_raised(tmp_path):
    with pytest.raises(RuntimeError, match="mat1 and mat2"):
        exporter.export_to_tensorboard(mismatched(), tmp_path, torch.ones(3, 4), partial=True)
    assert paths(node for node in exporter.read(tmp_path).nodes if node.mark) == ["2/linear"]


def test_python_raises_between_ops_after_a_forgiven_op():
    def forward(self, x):
        hidden = self.a(x)
        try:
            hidden.view(7)
        except RuntimeError:
            with torch.no_grad():
                return {}["missing"]

    model = nn.Sequential(model_of(forward, **linears("a")))
    _, failed = up_to_failure(model, torch.ones(3, 4))
    assert (failed.path, failed.attrs["error"]) == ("0/raise", "KeyError: 'missing'")
    assert failed.source == f"{__file__}:{inspect.getsourcelines(forward)[1] + 6}"
    assert failed.attrs["input_shapes"] == ("x: 3x4 float32", "hidden: 3x4 float32")
    assert paths(failed.control_inputs) == ["input", "0/a/linear"]


def test_a_layers_own_check_fails_in_that_layer_and_state_is_restored():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.BatchNorm2d(4))
    _, failed = up_to_failure(model, torch.rand(3, 4))
    assert (failed.path, failed.attrs["input_shapes"]) == ("1/raise", ("input: 3x4 float32",))
    assert model[0].num_batches_tracked == 0


def test_an_error_that_the_model_rewords_still_marks_the_op():
    def forward(x):
        try:
            return x.view(7)
        except RuntimeError as error:
            raise ValueError("bad size") from error

    assert up_to_failure(forward, torch.ones(3))[1].op == "view"


def test_torchscript_fails_in_its_own_scope():
    _, failed = up_to_failure(jit().script(mismatched()), torch.ones(3, 4))
    assert failed.path == "2/linear"


def test_a_torchscript_function_keeps_its_ops_message():
    def flatten(x):
        return x.tanh().view(7)

    _, failed = up_to_failure(jit().script(flatten), torch.ones(3, 4))
    assert failed.op == "view"
    assert "invalid for input of size 12" in failed.attrs["error"]
