"""A weight that goes NaN in training is traced to the step and the part that did it."""

import pytest

from exporter.callbacks import log_next_call
from tests.support.comparing import module
from tests.support.needs import require

torch = require("torch")
nn = torch.nn


def warnings_of(model, optimizer, batches, folder, **options):
    handle = log_next_call(model, folder, find_nan=True, **options)
    with pytest.warns() as caught:  # noqa: PT031
        for batch in batches:
            optimizer.zero_grad()
            model(*batch).sum().backward()
            optimizer.step()
    handle.cancel()
    return [str(each.message) for each in caught if "At step" in str(each.message)]


@pytest.mark.parametrize("options", [{}, {"gradients": True}, {"gradients": True, "every": 1}])
@pytest.mark.parametrize("reduced", [False, True])
def test_the_backward_op_is_named_at_its_own_step(options, reduced, tmp_path):
    def forward(self, x, y):
        distances = (self.f(x) - self.f(y)).square().sum(-1).sqrt()
        return distances.mean() if reduced else distances

    model, x = module(forward, f=nn.Linear(4, 4)).train(), torch.randn(2, 4)
    batches = [(x, x + (step != 2)) for step in range(5)]
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    (text,) = warnings_of(model, optimizer, batches, tmp_path, **options)
    assert text.startswith("At step 2: 'gradients/SqrtBackward0'")


def test_the_optimizer_is_named(tmp_path):
    model = nn.Linear(4, 2)
    optimizer = torch.optim.Adam(model.parameters(), eps=0)  # A gradient of zero gives 0 / 0.
    (text,) = warnings_of(model, optimizer, [(torch.zeros(3, 4),)] * 3, tmp_path)
    assert text.startswith("At step 1: The parameter 'weight' holds NaN as the step begins.")
    assert "gradients of step 0 were finite, so it was the update by the optimizer (Adam)" in text
