"""A measurement calls nothing unasked, takes no large memory, and leaves nothing behind."""

import functools
import pickle
import threading

import pytest

import exporter
from exporter.errors import DataDependentWarning, ExportWarning, ModelRunError
from tests.readers.pytorch.models import model_of, nn, torch
from tests.support.memory import decoder, real_peak
from tests.support.needs import require

X = torch.ones(1024, 4)
HUGE = torch.ones(1, 16).expand(1 << 20, 16)
"""Through `wide`, it makes 4 TB: really running that fails at once."""

MEASURES = {
    "inference": exporter.memory,
    "training": functools.partial(exporter.memory, training=True),
}
each_measure = pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)


def wide(forward):
    return model_of(forward, up=nn.Linear(16, 1 << 20))


@each_measure
@pytest.mark.parametrize("training", [False, True])
def test_a_models_own_train_and_eval_are_never_called(measure, training):
    def refuse(self, *_):
        raise AssertionError("This would start a job.")

    seen = []
    inner = model_of(lambda self, x: seen.append(self.training) or self.a(x), a=nn.Linear(4, 4))
    model = nn.Sequential(inner).train(training)
    type(inner).train = type(inner).eval = refuse
    measure(model, X)
    assert seen == [measure is not exporter.memory]
    assert inner.training is training


def in_lru_cache(make):
    return functools.lru_cache(make)


def in_dict(make):
    cache = {}
    return lambda n: cache[n] if n in cache else cache.setdefault(n, make(n))


def in_tuple(make):
    cached = functools.cache(lambda n: (n, [make(n)]))
    return lambda n: cached(n)[1][0]


def mask(n):
    found = torch.zeros(n, n)
    found[:, : n // 2] += torch.arange(n)[:, None]
    return found.tril().T


@pytest.mark.parametrize("cached", [in_lru_cache, in_dict, in_tuple])
@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("measure", [*MEASURES.values(), exporter.summary])
def test_a_tensor_cached_outside_the_model_has_its_values(cached, device, measure):
    get = cached(mask)
    measure(model_of(lambda self, x: get(len(x)) @ self.a(x), a=nn.Linear(4, 4).to(device)), X)
    assert type(get(1024)) is torch.Tensor
    assert torch.equal(get(1024), mask(1024))


@each_measure
def test_a_cached_result_of_weights_has_its_values(measure):
    layer, rows = nn.Linear(4, 4), torch.zeros(2, 4)
    doubled = functools.cache(lambda: layer.weight * 2)

    @functools.cache
    def written():
        found = torch.zeros(2, 4)
        found[0] = layer.bias.detach()
        return found

    measure(model_of(lambda self, x: x @ doubled() + written().sum(), a=layer), X)
    rows[0] = layer.bias.detach()
    assert torch.equal(doubled(), layer.weight * 2)
    assert torch.equal(written(), rows)


def test_a_cached_tensor_too_large_to_fill_gets_its_values_when_used():
    get = functools.cache(lambda n: torch.arange(n)[:, None] * torch.ones(n, 8300))
    exporter.memory(model_of(lambda self, x: get(8300)[: len(x), :4] + x), X)
    assert (get(8300)[5, :3] + 1).tolist() == [6, 6, 6]
    assert type(pickle.loads(pickle.dumps(get(8300)[:2]))) is torch.Tensor


@pytest.mark.parametrize("cache", [functools.lru_cache, functools.cache])
def test_what_meta_weights_made_is_not_left_in_a_cache_for_a_real_model(cache):
    current = []
    table = cache(lambda device: (current[-1].weight.detach() * 2,))

    def forward(self, x):
        current.append(self.a)
        return x @ table(x.device.type)[0]

    exporter.memory(model_of(forward, a=nn.Linear(4, 4, device="meta")), X)
    real = model_of(forward, a=nn.Linear(4, 4))
    assert torch.equal(real(X), X @ (real.a.weight * 2))


def test_a_new_beit_runs_after_another_was_measured():
    transformers = require("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 800}
    config = transformers.BeitConfig(use_relative_position_bias=True, **sizes)
    x = torch.ones(1, 3, 800, 800)
    exporter.memory(transformers.BeitModel(config), x)
    with torch.no_grad():
        assert transformers.BeitModel(config)(x)[0].isfinite().all()


class Collector:
    def __init__(self):
        self.outputs, self.calls = [], 0

    def __call__(self, module, args, output):
        self.outputs.append(output)
        self.calls += 1


@each_measure
def test_hooks_work_and_keep_nothing(measure):
    features, means, collector = {}, [0.5], Collector()
    layer = nn.Linear(4, 4)
    names = {layer: "a"}

    def keep(module, args, output):
        features[names[module]] = output
        means.append(output.mean().item())

    layer.register_forward_hook(keep)
    layer.register_forward_hook(collector)
    model = model_of(lambda self, x: (self.a(x), features["a"] * 2)[1], a=layer)
    measure(model, X)
    assert (features, means, vars(collector)) == ({}, [0.5], {"outputs": [], "calls": 0})


@each_measure
def test_another_thread_serves_the_model_as_it_is(measure):
    main, answers, served = threading.current_thread(), [], []
    table = functools.cache(mask)

    def serve():
        with torch.no_grad():
            answers.append(model(X))

    def forward(self, x):
        self.scale = self.scale * 2 if threading.current_thread() is main else self.scale
        y = table(len(x)) @ self.layers(x) * self.scale
        if threading.current_thread() is main:
            (server := threading.Thread(target=serve)).start()
            server.join()
        return y

    layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    model = model_of(forward, layers=layers, scale=3).eval()
    model.register_forward_hook(lambda *_: served.append(threading.current_thread()))
    measure(model, X)
    assert [each is main for each in served] == [False]
    torch.testing.assert_close(answers, [mask(1024) @ layers(X).detach() * 3])


def no_nan(y):
    assert not y.isnan().any()


def finite(y):
    if not y.isfinite().all():
        raise ValueError(f"The mean is {y.mean():.3f}.")


def small(y):
    assert y.abs().max().item() < 0.5


CHECKS = [
    no_nan,
    finite,
    small,
    lambda y: torch.testing.assert_close(y, y),
    lambda y: print(y.mean().item(), y[0, :2].tolist(), y[0].detach().argmax().item()),
    lambda y: torch._check_tensor_all(y > 0),
    lambda y: y.isinf().any() and print("It is infinite."),
]


@pytest.mark.parametrize("check", CHECKS)
def test_a_check_of_values_is_followed_without_them(check):
    def forward(self, x):
        check(y := self.up(x))
        return y

    found = exporter.memory(wide(forward), HUGE, fits="1GB")
    assert found.fits is False
    assert found.peak_bytes > 4 << 40
    assert not found.to_dict()["left_out"]


def test_a_heavy_branch_behind_two_tests_is_found():
    def forward(self, x):
        y = self.gate(x)
        return self.up(x) if y.max() > 0 and y.min() < 0 else y

    model = model_of(forward, gate=nn.Linear(16, 1), up=nn.Linear(16, 4096)).to("meta")
    with pytest.warns(exporter.errors.DataDependentWarning):
        found = exporter.memory(model, torch.ones(1 << 20, 16, device="meta"), fits="1GB")
    assert (found.fits, found.peak_bytes >> 30) == (None, 16)


def test_a_size_that_grows_with_a_value_is_no_firm_no():
    def forward(self, x):
        return (y := self.up(x)).repeat(1 + int(y.abs().max().item() * 100), 1)

    model = model_of(forward, up=nn.Linear(16, 16)).to("meta")
    with pytest.warns(exporter.errors.ExportWarning, match="lower bound"):
        assert exporter.memory(model, torch.ones(1024, 16, device="meta"), fits="1MB").fits is None


def test_a_lazy_layer_is_not_really_run():
    model = nn.Sequential(nn.LazyLinear(1 << 20), nn.LazyBatchNorm1d())
    found = exporter.memory(model, HUGE, training=True, optimizer="sgd").to_dict()
    assert found["parts_at_most"]["weights"] == 4 * 19 << 20
    assert all(each.has_uninitialized_params() for each in model)
    assert model(torch.ones(2, 1)).shape == (2, 1 << 20)


def test_a_shape_bug_is_reported_without_a_real_run():
    with pytest.raises(ModelRunError, match=r"test_harm.py:\d+") as caught:
        exporter.memory(wide(lambda self, x: self.up(x) @ x[:7]), HUGE)
    assert "allocate" not in str(caught.value)


def test_a_large_step_that_needs_values_names_the_line():
    def forward(self, x):
        return self.up(x).unique()

    line = forward.__code__.co_firstlineno + 1
    with pytest.raises(ModelRunError, match=rf"needs values at .*test_harm.py:{line}.*run=True"):
        exporter.memory(wide(forward), HUGE)


def test_a_step_that_turns_out_large_is_stopped_before_it_takes_the_memory():
    def forward(self, x):
        return self.up(x) / self.up.bias.unique().sum() if self.up.bias.unique().numel() else x

    with pytest.raises(ModelRunError, match="needs values"):
        exporter.memory(wide(forward), HUGE)


def test_a_branch_without_values_is_bounded_by_both_of_its_paths():
    def forward(self, x):
        return x.repeat(100, 1) if self.a(x).sum() > 0 else x + 1

    model, light, heavy = model_of(forward, a=nn.Linear(4, 4, device="meta")), 16e3, 1.6e6
    for limit, verdict in [(light, False), (heavy / 2, None), (heavy * 2, True)]:
        with pytest.warns(DataDependentWarning, match="heaviest"):
            found = exporter.memory(model, X, fits=limit)
        assert found.fits is verdict
        assert found.peak_bytes == pytest.approx(101 * X.nbytes, rel=0.01)


def test_a_size_that_is_read_from_a_tensor_leaves_the_verdict_open():
    def forward(self, x):
        return x.repeat(int(self.a(x).long().max()), 1)

    with pytest.warns(ExportWarning, match="could not follow"):
        found = exporter.memory(model_of(forward, a=nn.Linear(4, 4, device="meta")), X, fits="1GB")
    assert found.fits is None


@pytest.mark.filterwarnings("ignore::exporter.errors.DataDependentWarning")
@pytest.mark.parametrize("settings", [{}, {"do_sample": True}, {"num_beams": 2}])
def test_generate_without_weights_runs_to_its_length(settings):
    model, ids = decoder(eos_token_id=2, pad_token_id=0).eval(), torch.ones(2, 40, dtype=torch.long)
    settings = {"max_new_tokens": 6, "attention_mask": torch.ones_like(ids), **settings}
    real = model.generate(ids, min_new_tokens=6, return_dict_in_generate=True, **settings)
    with torch.device("meta"):
        meta = decoder(eos_token_id=2, pad_token_id=0).eval()
    graph = exporter.read(meta.generate, ids, kwargs=settings)
    steps = [node for node in graph.nodes if node.op == "embedding"]
    if "num_beams" not in settings:  # There, scores decide whether to go on.
        assert len(steps) == real.sequences.shape[1] - ids.shape[1]
    found = exporter.memory(meta.generate, ids, kwargs=settings)
    generate = model_of(lambda self, x: self.lm.generate(x, min_new_tokens=6, **settings), lm=model)
    assert found.peak_bytes == pytest.approx(real_peak(generate.eval(), (ids,)), rel=0.05)
