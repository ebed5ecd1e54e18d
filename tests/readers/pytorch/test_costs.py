import io
import math

import pytest

import exporter
from tests.readers.pytorch.models import OLD_GRADIENT_SHAPES, jit, needs_torch
from tests.readers.pytorch.tracing.test_zoo import from_zoo
from tests.support.costs import figures, macs, reasons
from tests.support.needs import require

torch = require("torch")
nn, F = torch.nn, torch.nn.functional
flop_counter = require("torch.utils.flop_counter")

ZOO = """mlp resnet unet packed_lstm bert gpt2 llama mixtral t5 vit whisper structured
    control_flow view_writes shared_weights compiled scripted_and_custom""".split()  # noqa: SIM905
control_flow = require("functorch.experimental.control_flow")


def grouped_flops(left, right, *_, **__):
    return 2 * math.prod(left) * right[-1]


def counted_by_torch(model, *args, **kwargs):
    """Ask the flop counter, with the fused kernels off that it has no formula for."""
    grouped = getattr(torch.ops.aten, "_grouped_mm", None)
    formulas = {grouped: grouped_flops} if grouped else {}
    counter = flop_counter.FlopCounterMode(display=False, custom_mapping=formulas)
    attention = torch.nn.attention
    with (
        attention.sdpa_kernel(attention.SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False),
        counter,
    ):
        model(*args, **kwargs)
    return counter.get_total_flops() // 2


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def ones(*shapes):
    return tuple(torch.ones(shape) for shape in shapes)


def einsum(equation):
    return Call(lambda *operands: torch.einsum(equation, *operands))


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_agrees_with_torch(name):
    model, args, kwargs = from_zoo(name)
    found = figures(model, args, kwargs=kwargs)
    assert found["parameters"] == sum(each.numel() for each in model.parameters())
    assert not found["incomplete"]
    uncompiled = getattr(model, "_orig_mod", model)
    assert found["macs"] == pytest.approx(counted_by_torch(uncompiled, *args, **kwargs), rel=0.01)


OPS = {
    "vector times stack": lambda: (Call(torch.matmul), ones((5,), (2, 5, 3))),
    "reflected matmul": lambda: (Call(lambda a, b: b.__rmatmul__(a)), ones((2, 5), (5, 3))),
    "addmm": lambda: (Call(torch.addmm), ones((3,), (2, 5), (5, 3))),
    "baddbmm": lambda: (Call(torch.baddbmm), ones((3,), (4, 2, 5), (4, 5, 3))),
    "tensordot": lambda: (Call(torch.tensordot), ones((2, 3, 5), (3, 5, 7))),
    "tensordot axes": lambda: (
        Call(lambda a, b: torch.tensordot(a, b, ([0], [1]))),
        ones((2, 3), (5, 2)),
    ),
    "einsum ellipsis": lambda: (einsum("...ij,...kj"), ones((2, 1, 3, 5), (4, 7, 5))),
    "einsum chain": lambda: (einsum("ab,bc,cd->ad"), ones((20, 30), (30, 40), (40, 2))),
    "einsum outer": lambda: (einsum("i,j->ij"), ones((3,), (5,))),
    "grouped conv": lambda: (nn.Conv2d(6, 4, (3, 2), 2, groups=2), ones((2, 6, 9, 8))),
    "transposed conv": lambda: (nn.ConvTranspose1d(6, 4, 3, 2, groups=2), ones((2, 6, 9))),
    "cross attention": lambda: (
        nn.MultiheadAttention(8, 2, kdim=3, vdim=5, add_bias_kv=True, add_zero_attn=True),
        ones((4, 2, 8), (7, 2, 3), (7, 2, 5)),
    ),
    "grouped queries": lambda: (
        Call(lambda *qkv: F.scaled_dot_product_attention(*qkv, enable_gqa=True)),
        ones((2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 6)),
    ),
    "encoder layer": lambda: (
        nn.TransformerEncoderLayer(8, 2, 12, batch_first=True).eval(),
        ones((2, 5, 8)),
    ),
    "lstm": lambda: (nn.LSTM(3, 6, 2, bidirectional=True, proj_size=4), ones((5, 2, 3))),
    "gru": lambda: (nn.GRU(3, 6, batch_first=True), ones((2, 5, 3))),
    "multi_dot": lambda: (
        Call(lambda *chain: torch.linalg.multi_dot(chain)),
        ones((9,), (9, 20), (20, 2), (2, 30), (30, 7)),
    ),
    "matrix_power": lambda: (Call(lambda x: torch.linalg.matrix_power(x, 11)), ones((2, 3, 3))),
    "shared queries": lambda: (
        Call(F.scaled_dot_product_attention),
        ones((1, 2, 3, 8), (4, 2, 5, 8), (4, 2, 5, 6)),
    ),
    "cell": lambda: (nn.LSTMCell(3, 6), ones((2, 3))),
}


NEEDS = {"grouped queries": needs_torch("2.5", "enable_gqa")}


@pytest.mark.parametrize("name", [pytest.param(name, marks=NEEDS.get(name, ())) for name in OPS])
def test_ops_agree_with_torch_live_and_exported(name):
    model, args = OPS[name]()
    expected = counted_by_torch(model, *args)
    assert macs(model, args) == expected
    torch.compiler.reset()  # An older export counts each of these as a recompilation.
    assert macs(torch.export.export(model, args)) == expected


@needs_torch("2.6", "this way to index masks")
def test_indexing_a_mask_under_vmap_leaves_no_cost_unknown():
    wrapped = require("torch._dynamo._trace_wrapped_higher_order_op")

    def forward(mask, rows):
        with wrapped.TransformGetItemToIndex():
            return torch.vmap(lambda row: mask[row])(rows)

    assert macs(Call(forward), (torch.ones(4, 3), torch.arange(2))) == 0


def test_an_einsum_that_torch_does_not_reorder_counts_from_left_to_right():
    model, args = OPS["einsum chain"]()
    with require("torch.backends.opt_einsum").flags(enabled=False):
        assert counted_by_torch(model, *args) == 20 * 30 * 40 + 20 * 40 * 2
        assert macs(model, args) == counted_by_torch(model, *args)
        assert macs(torch.export.export(model, args)) == counted_by_torch(model, *args)


def test_decomposed_programs_count_the_same():
    model = nn.Sequential(nn.ConvTranspose1d(2, 5, 3), nn.TransformerEncoderLayer(8, 2, 12)).eval()
    args = ones((3, 2, 6))
    program = torch.export.export(model, args).run_decompositions()
    assert macs(program) == counted_by_torch(model, *args)


def test_symbolic_sizes_of_a_program_are_bound():
    shapes = ({0: torch.export.Dim("n")},)
    model = nn.Sequential(nn.Flatten(0, 1), nn.Linear(5, 7))
    graph = exporter.read(torch.export.export(model, ones((4, 3, 5)), dynamic_shapes=shapes))
    symbol = graph.inputs[0].outputs[0].shape[0]
    assert macs(graph, dims={symbol: 10}) == 10 * 3 * 5 * 7


def test_bilinear_meets_each_weight_once():
    assert macs(nn.Bilinear(3, 5, 7), ones((2, 3), (2, 5))) == 2 * 3 * 5 * 7


def test_distances_meet_each_pair_of_rows_once():
    assert macs(torch.cdist, ones((1, 3, 5), (4, 7, 5))) == 4 * 3 * 7 * 5
    assert macs(torch.cov, ones((3, 7))) == 3 * 3 * 7
    assert macs(F.pdist, ones((4, 5))) == 6 * 5
    assert macs(torch.linalg.vecdot, ones((3, 1, 5), (4, 1))) == 3 * 4 * 5


def test_shared_frozen_and_buffers():
    shared = nn.Linear(4, 4)
    model = nn.Sequential(shared, nn.BatchNorm1d(4).requires_grad_(False), shared).eval()
    found = figures(model, ones((2, 4)))
    assert (found["trainable"], found["frozen"], found["buffers"]) == (20, 8, 8)
    assert (found["parameters"], found["weight_bytes"]) == (28, 28 * 4)
    assert (found["macs"], found["activation_bytes"]) == (2 * 2 * 16, 3 * 8 * 4)


def test_ops_without_a_formula_are_left_out():
    @torch.library.custom_op("costs::mix", mutates_args=())
    def mix(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    found = figures(Call(lambda x: torch.linalg.inv(mix(x)) @ x), torch.eye(3))
    assert found["macs"] == 27
    assert reasons(found) == [
        "what costs::mix computes is unknown",
        "linalg_inv has no formula",
    ]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_resnet_50_from_torch_and_from_onnx():
    transformers, onnx = require("transformers"), require("onnx")
    model = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(num_labels=1000)
    ).eval()
    for each in model.state_dict().values():  # The exporter stores equal tensors once.
        each.copy_(torch.rand(each.shape))
    image, saved = ones((1, 3, 224, 224)), io.BytesIO()
    torch.onnx.export(model, image, saved, dynamo=False, do_constant_folding=False)
    for found in (
        exporter.summary(model, image),
        exporter.summary(onnx.load_from_string(saved.getvalue())),
    ):
        assert found.parameters == 25_557_032
        assert found.macs == pytest.approx(4.09e9, rel=0.002)


def test_an_exported_loop_multiplies_and_a_live_one_is_left_out():
    class Rows(nn.Linear):
        def forward(self, x):
            return control_flow.map(lambda row: row @ self.weight, x)

    model, args = Rows(4, 4), ones((5, 2, 4))
    assert macs(torch.export.export(model, args)) == 5 * 2 * 4 * 4
    assert reasons(figures(model, args)) == ["what map_impl runs is not in the graph"]


@OLD_GRADIENT_SHAPES
@needs_torch("2.5", "the shapes of gradients")
def test_each_factor_that_needs_a_gradient_costs_its_product_again():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2, bias=False))
    found = figures(exporter.read(model, torch.ones(2, 4), gradients=True))
    first, second = 2 * 4 * 4, 2 * 4 * 2
    assert found["macs"] == 2 * first + 3 * second  # The model's input needs none.
    assert reasons(found) == []


def test_a_gradient_that_the_model_takes_is_left_out():
    layer = nn.Linear(4, 4)

    def force(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(layer(x).sum(), x)[0]

    found = figures(force, torch.ones(2, 4))
    assert reasons(found) == ["the backward pass that gives it is not in the graph"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_recurrent", [False, True])
def test_weights_that_are_no_parameters_are_left_out(is_recurrent):
    layer = nn.LSTM(4, 8) if is_recurrent else nn.Linear(4, 8)
    frozen = jit().freeze(jit().script(nn.Sequential(layer).eval()))
    found = figures(frozen, torch.ones(1, 2, 4))
    for figure in ("parameters", "weight_bytes"):
        (reason,) = reasons(found, figure)
        assert "constants" in reason
