"""A write in place reaches the views that it overlaps. Running the model tells which."""

import pytest

import exporter
from exporter.ir import Node
from exporter.ir.algorithms import reached_from
from tests.readers.pytorch.models import jit, model_of, torch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.mark.parametrize(
    "views",
    [
        lambda y: (y.view(-1), y),
        lambda y: (y[0], y[1]),
        lambda y: (y[0], y[:, 1]),
        lambda y: (y[:2], y[2:]),
        lambda y: (y[:3], y[2:]),
        lambda y: (y[:, 0], y[:, 1]),
        lambda y: (y[1:][0], y[0:][1]),
        lambda y: y.chunk(2),
        lambda y: (y.t(), y[0]),
    ],
)
def test_a_view_that_was_taken_before_the_write(views, tmp_path):
    def forward(self, x, change):
        read, written = views(x * 2)
        written.add_(change)
        return read.sum()

    model, x = model_of(forward), torch.ones(4, 4)
    is_reached = bool(model(x, torch.zeros(1)) != model(x, torch.ones(1)))
    jit().trace(model, (x, torch.ones(1))).save(tmp_path / "model.pt")
    graph = exporter.read(tmp_path / "model.pt", (x, torch.ones(1)))
    assert (graph.inputs[1] in reached_from(graph.outputs, Node.producers)) == is_reached
