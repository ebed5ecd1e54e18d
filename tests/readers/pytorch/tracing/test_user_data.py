"""The user's numbers stay out of the graph, however they travel through Python."""

import numpy as np
import pytest

import exporter
from tests.readers.pytorch.models import model_of, nn, torch

pytestmark = pytest.mark.filterwarnings("ignore::exporter.ExportWarning")

SECRET, TOKEN = 0.8125, 77
ROW = [SECRET] * 4


def attributes(forward, inputs):
    model = model_of(forward, a=nn.Linear(4, 4), table=nn.Embedding(100, 4), scale=0.375)
    return str([node.attrs for node in exporter.read(model, (inputs,)).nodes])


@pytest.mark.parametrize(
    ("forward", "inputs"),
    [
        (lambda self, x: self.a(torch.as_tensor(x)), np.array(ROW, "float32")),
        (lambda self, x: self.a(torch.from_numpy(x)), np.array(ROW, "float32")),
        (lambda self, x: self.a(torch.tensor(x)), ROW),
        (lambda self, x: self.a(torch.Tensor(x["rows"])), {"rows": [ROW]}),
        (lambda self, x: self.a.bias * x[0], ROW),
        (lambda self, x: self.table(torch.tensor(x)), [TOKEN, 3]),
        (lambda self, x: self.table.weight[x], [TOKEN, 3]),
        (lambda self, x: self.a(x) * x[0].item(), torch.tensor(ROW)),
        (lambda self, x: self.a(x) * (float(x[0]) + 0.0), torch.tensor(ROW)),
        (lambda self, x: self.a(torch.tensor(x.tolist())), torch.tensor(ROW)),
        (lambda self, x: self.a(torch.from_numpy(x.numpy() * 1)), torch.tensor(ROW)),
        (lambda self, x: self.a(x).clamp(max=x[0].item()), torch.tensor(ROW)),
        (lambda self, x: self.table.weight[int(x[0])], torch.tensor([TOKEN])),
    ],
)
def test_data_is_not_shown(forward, inputs):
    shown = attributes(forward, inputs)
    assert str(SECRET) not in shown
    assert str(TOKEN) not in shown


def test_what_the_code_or_the_module_spells_out_is_shown():
    def forward(self, x):
        return self.a(torch.tensor(x)) * 0.625 * self.scale + torch.tensor([1.5, 2.5, 3.5, 4.5])

    shown = attributes(forward, ROW)
    assert all(each in shown for each in ("0.625", "0.375", "2.5"))
