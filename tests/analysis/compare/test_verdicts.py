"""A broken model is never close, a right one always is, and the reason that is given is true."""

import copy

import numpy as np
import pytest

import exporter
from exporter.ir import Mark
from tests.support.comparing import exported, module, new_path, quantised, relative_error, served
from tests.support.needs import require

torch = require("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def kinds(result):
    return [cause.kind for cause in result.first.causes]


def detector(activation=torch.sigmoid):
    def forward(self, x):
        return torch.cat([self.boxes(x).sigmoid() * 640, activation(self.scores(x) - 3)], -1)

    torch.manual_seed(0)
    return module(forward, boxes=nn.Linear(16, 4), scores=nn.Linear(16, 3))


def test_a_comparison_is_true_only_if_the_models_are_close():
    x = torch.randn(4, 4)
    assert exporter.compare(torch.sin, torch.sin, x)
    assert not exporter.compare(torch.sin, torch.cos, x)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_scores_that_share_a_scale_with_boxes_are_lost(form, tmp_path):
    model, x = detector(), torch.randn(32, 16)
    file = exported(model, tmp_path, x)
    small = quantised(file, x, quant_format=require("onnxruntime.quantization").QuantFormat[form])
    assert not served(small, x)[:, 4:].any()
    result = exporter.compare(file, small, x)
    assert (result.close, kinds(result)) == (False, ["scale"])
    assert "3 small channels of axis 1" in str(result)
    repaired = quantised(file, x, nodes_to_exclude=result.keep_in_float[:1])
    assert exporter.compare(file, repaired, x).close


@pytest.mark.parametrize(("rows", "coordinates"), [(32, 14), (1, 4)])
def test_one_score_among_many_coordinates_is_judged(rows, coordinates, tmp_path):
    def forward(self, x):
        return torch.cat([self.points(x).sigmoid() * 640, self.score(x).sigmoid()], -1)

    model = module(forward, points=nn.Linear(16, coordinates), score=nn.Linear(16, 1))
    file = exported(model, tmp_path, x := torch.randn(rows, 16))
    small = quantised(file, x)
    assert not served(small, x)[:, -1].any()
    assert not exporter.compare(file, small, x)


def test_an_overflow_before_a_softmax_is_reported(tmp_path):
    model = module(lambda self, x: ((h := self.up(x) * 400) @ h.T).softmax(-1), up=nn.Linear(8, 8))
    x = torch.randn(8, 8)
    half = copy.deepcopy(model).half()
    assert half(x.half()).isnan().any()
    assert kinds(exporter.compare(model, exported(half, tmp_path, x.half()), x)) == ["overflow"]


def test_a_folded_weight_is_not_blamed_for_other_padding(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8)).eval()
    model[1].running_var.fill_(0.1)
    other, x = copy.deepcopy(model), torch.randn(2, 3, 9, 7)
    other[0].padding_mode = "reflect"
    assert "weight" not in kinds(exporter.compare(model, exported(other, tmp_path, x), x))


def test_wrong_scores_beside_boxes_differ_in_float32_too():
    other, x = detector(lambda x: x.sigmoid() * 1.1), torch.randn(32, 16)
    assert relative_error(detector()(x).detach(), other(x).detach()) < 1e-4
    assert not exporter.compare(detector(), other, x).close


def test_the_unlikely_classes_of_a_softmax_are_no_small_channels(tmp_path):
    model, x = nn.Sequential(nn.Linear(16, 20), nn.Softmax(1)), torch.randn(32, 16)
    model[0].bias.data[2:] -= 9
    file = exported(model, tmp_path, x)
    assert exporter.compare(file, quantised(file, x), x).close


class TestFusedLayers:
    def test_an_encoder_is_judged_on_its_fast_path(self):
        def forward(self, x, padding):
            return self.encoder(x, src_key_padding_mask=padding).mean(1)

        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
        model = module(forward, encoder=nn.TransformerEncoder(layer, 2))
        unfused = copy.deepcopy(model).train()
        inputs = torch.randn(2, 6, 16), torch.arange(6) >= torch.tensor([[6], [3]])
        with torch.no_grad():
            error = relative_error(unfused(*inputs), model(*inputs))
        result = exporter.compare(unfused, model, inputs)
        assert error > 0.1
        assert (result.close, kinds(result)) == (False, ["runtime"])
        assert "In B: Without gradients, PyTorch runs the TransformerEncoder encoder" in str(result)
        assert exporter.compare(model, copy.deepcopy(model), inputs).close

    @pytest.mark.parametrize("option", ["values", "find_nan"])
    def test_a_nan_that_only_the_fused_layer_makes_is_marked(self, option, recwarn):
        model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
        inputs = torch.randn(2, 6, 16), torch.randn(6, 6)
        with torch.no_grad():
            is_broken = bool(model(*inputs).isnan().any())
        graph = exporter.read(model, inputs, **{option: True})
        assert any(node.mark is Mark.NOT_FINITE for node in graph.nodes) == is_broken
        assert any("fused fast path" in str(each.message) for each in recwarn) >= is_broken

    def test_the_unwatched_call_leaves_no_trace_either(self):
        def forward(self, x):
            self.seen[0].add_(1)
            return self.layer(x) + torch.rand(())

        model = module(forward, layer=nn.TransformerEncoderLayer(16, 2, 32, batch_first=True))
        model.register_buffer("seen", torch.zeros(2, 5000))
        x = torch.randn(2, 6, 16)
        state = torch.get_rng_state()
        assert exporter.compare(model, model, x).close
        assert not model.seen.any()
        assert torch.equal(torch.get_rng_state(), state)

    def test_a_compiled_model_is_run_compiled(self):
        def backend(graph, _):
            return lambda *inputs: [each * 2 for each in graph(*inputs)]

        model = nn.Linear(4, 4)
        result = exporter.compare(model, torch.compile(model, backend=backend), torch.randn(3, 4))
        assert "torch.compile" in result.first.causes[0].text


def test_a_file_is_judged_with_the_optimiser_on(tmp_path):
    def forward(self, x):
        return (x.exp().transpose(2, 3) @ self.vector).tanh()

    model, x = module(forward, vector=nn.Parameter(torch.randn(6))), torch.randn(1, 4, 6, 6)
    file = exported(model, tmp_path, x)
    is_right = relative_error(model(x).detach(), served(file, x)) < 1e-4
    assert exporter.compare(model, file, x, runtime_b="unoptimised").close
    result = exporter.compare(file, file, x, runtime_a="unoptimised")
    assert result.close == is_right
    if not is_right:  # So far, each release of onnxruntime has this fault.
        assert result.first.path_b == "MatMul"
        assert "FusedMatMul" in result.first.causes[0].text


class TestHalfPrecision:
    @staticmethod
    def normalising(gain, cast=lambda x: x):
        def forward(self, x):
            hidden = self.first(x) * gain
            scale = (cast(hidden).pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
            return self.last((hidden * scale).to(x.dtype))

        return module(forward, first=nn.Linear(16, 64), last=nn.Linear(64, 4))

    @pytest.mark.parametrize(("gain", "overflows"), [(4, False), (400, True)])
    def test_an_overflow_that_the_cpu_hides_is_reported(self, gain, overflows, tmp_path):
        model, x = self.normalising(gain), torch.randn(8, 16)
        file = exported(copy.deepcopy(model).half(), tmp_path, x.half())
        result = exporter.compare(model, file, x)
        assert result.close != overflows
        if overflows:
            assert (result.first.path_a, kinds(result)) == ("pow", ["overflow"])
            assert result.keep_in_float[:2] == ["/Pow", "/ReduceMean"]

    def test_values_warns_before_the_conversion_unless_the_norm_casts_up(self):
        x = torch.randn(8, 16)
        with pytest.warns(exporter.errors.ExportWarning, match="'pow'.*float16 ends"):
            exporter.read(self.normalising(400), x, values=True)
        exporter.read(self.normalising(400, lambda x: x.float()), x, values=True, strict=True)


MAGNIFIERS = {
    "cdist": lambda h: torch.cdist(h, h),
    "acos": lambda h: (
        ((u := nn.functional.normalize(h, dim=-1)) @ u.transpose(1, 2)).clamp(-1, 1).acos()
    ),
    "norm": lambda h: nn.functional.layer_norm(h @ h.transpose(1, 2) + 300, (40,)),
}


@pytest.mark.parametrize("takes_ids", [False, True])
@pytest.mark.parametrize("name", MAGNIFIERS)
def test_magnified_rounding_is_no_fault_and_hides_none(name, takes_ids, tmp_path):
    first = nn.Sequential(nn.Embedding(50, 8) if takes_ids else nn.Identity(), nn.Linear(8, 16))
    model = module(
        lambda self, x: self.last(MAGNIFIERS[name](self.first(x))),
        first=first,
        last=nn.Linear(40, 4),
    )
    x = torch.randperm(40)[None] if takes_ids else torch.randn(1, 40, 8)
    file = exported(model, tmp_path, x)
    assert relative_error(model(x).detach(), served(file, x)) < 1e-3
    assert exporter.compare(model, file, x).close
    model.last.weight.data *= 1.005
    assert not exporter.compare(model, file, x).close


def test_a_bias_may_move_into_the_next_op(tmp_path):
    optimizer = require("onnxruntime.transformers.optimizer")
    model, x = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 8)), torch.randn(1, 8, 32)
    file, fused = exported(model, tmp_path, x, opset_version=17), new_path(tmp_path)
    optimizer.optimize_model(str(file), "bert", opt_level=0).save_model_to_file(str(fused))
    assert "BiasGelu" in {node.op for node in exporter.read(fused).nodes}
    assert exporter.compare(model, fused, x).close


def test_the_statistics_of_a_folded_norm_are_not_held_against_a_bias(tmp_path):
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).eval(), torch.randn(2, 3, 9, 7)
    other = copy.deepcopy(model)
    other[1].eps = 0.1
    first = exporter.compare(model, exported(other, tmp_path, x), x).first
    assert first.path_a == "1/batch_norm"
    assert [cause.text[:38] for cause in first.causes] == ["B has folded this normalisation into t"]


def test_a_stacked_lstm_is_held_against_the_last_of_its_layers(tmp_path):
    rnn, x = nn.LSTM(8, 16, 2, batch_first=True), torch.randn(1, 20, 8)
    model = module(lambda self, x: self.rnn(x)[0] * 2, rnn=rnn)
    other = copy.deepcopy(model)
    other.rnn.weight_ih_l0.data *= 1.05
    first = exporter.compare(model, exported(other, tmp_path, x), x).first
    error = relative_error(model(x).detach(), other(x).detach())
    assert first.distance.relative == pytest.approx(error, rel=0.05)


def test_the_error_grows_where_it_is_said_to():
    model = nn.Sequential(*(x for _ in range(12) for x in (nn.Linear(32, 32), nn.LayerNorm(32))))
    half, x = copy.deepcopy(model).bfloat16(), torch.randn(8, 32)
    result = exporter.compare(model, half, x, rtol=1e-3)
    assert "grows most" in result.verdict
    assert result.first.distance.relative > result.first.error_before


def test_the_outputs_figures_are_those_of_all_batches():
    model, batches = nn.Linear(8, 5), list(torch.randn(3, 20, 8))
    other = copy.deepcopy(model)
    other.bias.data[0] += 0.5
    a, b = (each(torch.cat(batches)).detach().double().numpy() for each in (model, other))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.cat(batches)), 20)
    (found,) = exporter.compare(model, other, batches=loader).to_dict()["outputs"]
    cosine = np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)
    assert found["cosine"] == pytest.approx(cosine, abs=1e-5)
    assert found["snr_db"] == pytest.approx(-20 * np.log10(relative_error(a, b)), abs=1e-3)
    assert found["top1_agreement"] == (a.argmax(1) == b.argmax(1)).mean() < 1


def test_one_bad_batch_fails_the_data_set():
    batches = [torch.rand(4, 4), torch.rand(4, 4) + 6, torch.rand(4, 4)]
    result = exporter.compare(torch.relu, nn.ReLU6(), batches=batches)
    assert not result.close
    assert result.to_dict()["batches"] == {"total": 3, "differing": 1, "worst": 1}


@pytest.mark.parametrize("batches", [[], torch.ones(2, 2), {"x": torch.ones(2)}, 3])
def test_batches_that_are_none_are_refused(batches):
    with pytest.raises(exporter.errors.UsageError, match="batches"):
        exporter.compare(torch.sin, torch.sin, batches=batches)


def test_each_finding_has_a_node_and_the_words_of_the_report():
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))
    other = copy.deepcopy(model)
    other[1].eps = 0.5
    result = exporter.compare(model, other, torch.randn(4, 8))
    assert [(x.path, x.kind) for x in result.findings] == [
        ("1/layer_norm", "divergence"),
        ("1/layer_norm", "setting"),
        ("output", "output"),
    ]
    assert {x.path for x in result.findings} <= {node.path for node in result.graph.nodes}
    assert str(result).startswith(result.verdict)
    assert all(each.text in str(result) for each in result.findings)
