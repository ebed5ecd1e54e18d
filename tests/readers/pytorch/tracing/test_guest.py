"""Beside other threads, under Ctrl-C, and when the fault is ours."""

import random
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from exporter.errors import ExportError, ModelRunError
from exporter.readers.pytorch import compat
from tests.readers.pytorch.models import model_of, nn, ops, torch
from tests.support.graphs import read

X = torch.ones(3, 4)
DRAWS = [lambda: random.random(), lambda: np.random.rand(), lambda: torch.rand(()).item()]


@pytest.fixture
def loader():
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result()


@pytest.mark.parametrize("draw", DRAWS, ids=["python", "numpy", "torch"])
def test_another_thread_never_draws_the_same_number_again(loader, draw):
    drawn = []

    def function(x):
        drawn.append(loader(draw))
        x = nn.functional.dropout(x + random.random() + np.random.rand(), training=False)
        return nn.functional.scaled_dot_product_attention(x, x, x)

    read(function, X)
    read(function, X)
    assert len({*drawn, draw()}) == 3


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x + random.uniform(0, 1) + np.random.randn(),
        lambda x: nn.functional.dropout2d(x[None, None]),
        lambda x: x.clone().normal_(),
        lambda x: torch.manual_seed(7) and x + 1,
    ],
)
def test_the_models_own_draws_are_undone_beside_another_thread(loader, draw):
    def next_numbers(between):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        between()
        return [loader(each) for each in DRAWS]

    assert next_numbers(lambda: None) == next_numbers(lambda: read(draw, X))


def test_exports_that_overlap_leave_torch_as_it_was():
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def first(x):
        first_began.set()
        assert second_began.wait(60)
        return x.sin()

    def second(x):
        second_began.set()
        assert first_ended.wait(60)
        return compiled(x)

    graphs = []
    compiled = torch.compile(lambda x: x.cos(), backend=lambda g, _: graphs.append(g) or g)
    originals = torch.manual_seed, random.random
    with ThreadPoolExecutor(2) as pool:
        earlier = pool.submit(read, first, X)
        assert first_began.wait(60)
        later = pool.submit(read, second, X)
        assert ops(earlier.result()) == ["sin"]
        first_ended.set()
        assert (ops(later.result()), graphs) == (["cos"], [])
    compiled(X)
    assert len(graphs) == 1
    assert (torch.manual_seed, random.random) == originals


def test_an_interrupt_while_a_mode_is_lifted_stays_an_interrupt(monkeypatch):
    pop = compat.DISPATCH_MODES.pop_if_innermost

    def interrupted(mode):
        pop(mode)
        raise KeyboardInterrupt

    monkeypatch.setattr(compat.DISPATCH_MODES, "pop_if_innermost", interrupted)
    with pytest.raises(KeyboardInterrupt):
        read(lambda x: x + 1, X)
    assert compat.DISPATCH_MODES.modes() == compat.FUNCTION_MODES.modes() == []


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_that_python_drops_is_raised_again():
    def function(x):
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
        return x + 1

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        read(function, X)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_our_own_fault_is_not_blamed_on_the_model(monkeypatch):
    monkeypatch.setattr("exporter.readers.pytorch.tracing.recorder.Recorder._record", None)
    with pytest.raises(ExportError, match="The model is not at fault") as caught:
        read(model_of(lambda self, x: x + 1), X)
    assert not isinstance(caught.value, ModelRunError)
