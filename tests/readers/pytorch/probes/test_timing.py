import copy
import time

import pytest

import exporter
from exporter.errors import UsageError
from tests.readers.pytorch.models import Net, model_of, nn, torch
from tests.support.graphs import at, read


def test_the_layer_with_most_work_is_the_hottest():
    def forward(self, x):
        return self.after(self.slow(self.before(x).expand(1024, -1))[:1, :4])

    layers = {"before": nn.Linear(4, 1024), "slow": nn.Linear(1024, 1024), "after": nn.Linear(4, 4)}
    graph = read(model_of(forward, **layers), torch.ones(1, 4), profile=True)
    assert all(bool(node.measurement) == (node.kind == "op") for node in graph.nodes)
    measured = [node for node in graph.nodes if node.measurement]
    assert max(measured, key=lambda node: node.measurement.microseconds).path == "slow/linear"


def test_memory_is_what_an_op_newly_takes():
    graph = read(lambda x: x.double().t().relu_().sort(), torch.ones(2, 3), profile=True)
    sizes = {node.op: node.measurement.output_bytes for node in graph.nodes if node.measurement}
    assert sizes == {"double": 6 * 8, "t": 0, "relu_": 0, "sort": 2 * 6 * 8}


def test_the_warm_up_one_slow_run_and_the_time_between_ops_are_left_out(monkeypatch):
    clock, costs = [0.0], iter([9000, 9000, 2, 4, 500, 6, 3, 900])  # Watched and plain, in turn.

    @torch.library.custom_op("timing::tick", mutates_args=())
    def tick(x: torch.Tensor) -> torch.Tensor:
        clock[0] += next(costs)
        return x.clone()

    def forward(x):
        clock[0] += 70
        return tick(x)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    graph = read(forward, torch.ones(1), profile=True)
    assert at(graph, "timing::tick").measurement.microseconds == 3e6
    with pytest.warns(exporter.ExportWarning, match="leave out"):
        result = exporter.summary(graph)
    assert (result.to_dict()["seconds"], result.to_dict()["plain_seconds"]) == (3, 76)
    assert "A plain call takes 76 s.\nThese differ much" in str(result)


def test_state_is_restored():
    model, image = nn.Sequential(Net(), nn.Dropout()).train(), torch.rand(8, 2, 4, 4)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    read(model, image, profile=True)
    torch.testing.assert_close((model.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)


@pytest.mark.parametrize("option", ["profile", "find_nan"])
def test_the_meta_device_is_refused(option):
    with pytest.raises(UsageError, match=f"meta device.*{option}"):
        read(nn.Linear(4, 4, device="meta"), torch.ones(4), **{option: True})
