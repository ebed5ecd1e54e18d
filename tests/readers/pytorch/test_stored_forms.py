"""Costs where a tensor's shape misleads: sparse, ragged, batched by vmap, packed or quantised."""

import types

import pytest

from tests.readers.pytorch.models import needs_torch
from tests.support.costs import figures, reasons
from tests.support.needs import require

torch = require("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def module(forward, **members):
    made = type("Model", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(made, name, member)
    return made


def exact(model, *args):
    found = figures(model, args)
    assert not reasons(found)
    return found["macs"]


def ragged(*lengths, layout=torch.jagged):
    return torch.nested.nested_tensor([torch.ones(each, 8) for each in lengths], layout=layout)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize(
    ("product", "columns"),
    [
        (lambda a, b: a @ b, 4),
        (torch.sparse.mm, 4),
        (lambda a, b: torch.addmm(b, a, b), 4),
        (lambda a, b: torch.mv(a, b[:, 0]), 1),
        (lambda a, b: b.T @ a, 4),
    ],
)
def test_a_sparse_product_counts_only_stored_values(product, columns, layout):
    assert exact(product, torch.eye(50).to_sparse(layout=layout), torch.ones(50, 4)) == 50 * columns


def test_two_sparse_operands_are_left_out():
    sparse = torch.eye(5).to_sparse()
    assert "where its sparse operands meet" in reasons(figures(torch.mm, (sparse, sparse)))[0]


def test_a_sparse_weight_counts_its_values_and_stores_its_indices():
    model = module(lambda self, x: self.w @ x, w=nn.Parameter(torch.eye(50).to_sparse()))
    found = figures(model, torch.ones(50, 4))
    assert (found["parameters"], found["weight_bytes"]) == (50, 50 * (4 + 2 * 8))


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_a_ragged_batch_counts_no_padding(layout):
    assert exact(nn.Linear(8, 4), ragged(3, 5, layout=layout)) == (3 + 5) * 8 * 4


def test_ragged_attention_pairs_each_example_with_itself():
    def attend(x):
        heads = x.unflatten(-1, (2, 4)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads)

    assert exact(attend, ragged(3, 5)) == 2 * 8 * (3 * 3 + 5 * 5)


@pytest.mark.parametrize(
    ("function", "in_dims", "shapes", "each"),
    [
        (F.linear, (1, None), [(4, 7), (3, 4)], 4 * 3),
        (F.linear, (None, 0), [(2, 4), (7, 3, 4)], 2 * 4 * 3),
        (torch.dot, 0, [(7, 4), (7, 4)], 4),
        (torch.matmul, (0, 2), [(7, 4), (4, 3, 7)], 4 * 3),
        (F.conv1d, (None, 0), [(1, 2, 6), (7, 5, 2, 3)], 5 * 4 * 2 * 3),
        (lambda a, b: torch.einsum("ij,j->i", a, b), 0, [(7, 3, 4), (7, 4)], 3 * 4),
    ],
)
def test_vmap_multiplies_by_its_batch(function, in_dims, shapes, each):
    assert exact(torch.vmap(function, in_dims), *map(torch.ones, shapes)) == 7 * each


@pytest.mark.parametrize(
    "derive",
    [
        lambda f, x: torch.func.jvp(f, (x,), (x,))[1],
        lambda f, x: torch.func.jacfwd(f)(x),
        lambda f, x: torch.func.jacrev(f)(x),
        lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
    ],
)
def test_derivatives_are_declared_as_left_out(derive):
    model = module(lambda self, x: derive(self.fc, x), fc=nn.Linear(4, 3))
    found = figures(model, torch.ones(2, 4))
    assert found["macs"] == 2 * 4 * 3
    assert all("not in the graph" in each for each in reasons(found) or [""])


class Int8Weight(torch.Tensor):
    """Looks like floats and stores integers, as torchao's tensors do."""

    def __new__(cls, values, scale):
        return torch.Tensor._make_wrapper_subclass(cls, values.shape, dtype=scale.dtype)

    def __init__(self, values, scale):
        self.integers, self.scale = values, scale

    def __tensor_flatten__(self):
        return ["integers", "scale"], None

    @classmethod
    def __torch_dispatch__(cls, function, _, args, kwargs=None):
        if function is torch.ops.aten.detach.default:
            return cls(args[0].integers, args[0].scale)
        plain = [x.integers * x.scale if isinstance(x, cls) else x for x in args]
        return function(*plain, **kwargs or {})


def test_a_subclass_stores_its_inner_tensors():
    model = nn.Linear(16, 8, bias=False)
    weight = Int8Weight(torch.ones(8, 16, dtype=torch.int8), torch.ones(8, 1))
    model.weight = nn.Parameter(weight, requires_grad=False)
    found = figures(model, torch.ones(1, 16))
    assert (found["parameters"], found["weight_bytes"], found["macs"]) == (128, 128 + 8 * 4, 128)


def test_a_parameter_of_four_bits_counts_its_values():
    weight = type("Params4bit", (nn.Parameter,), {})(torch.ones(64, 1, dtype=torch.uint8), False)
    weight.quant_state = types.SimpleNamespace(shape=torch.Size([8, 16]), absmax=torch.ones(2))
    found = figures(module(lambda self, x: x + self.w.sum(), w=weight), torch.ones(1))
    assert (found["parameters"], found["weight_bytes"]) == (128, 64 + 2 * 4)


@needs_torch("2.6", "int4 kernels for the CPU")
def test_packed_int4_weights_count_their_values():
    weight = torch._convert_weight_to_int4pack_for_cpu(torch.ones(16, 64, dtype=torch.int32), 1)
    model = module(
        lambda self, x: torch._weight_int4pack_mm_for_cpu(x, self.w, 32, self.scales),
        w=nn.Parameter(weight, requires_grad=False),
        scales=nn.Parameter(torch.ones(2, 16, 2), requires_grad=False),
    )
    found = figures(model, torch.ones(3, 64))
    assert (found["parameters"], found["macs"]) == (16 * 64, 3 * 16 * 64)
    assert found["weight_bytes"] == 16 * 64 // 2 + 64 * 4


@pytest.mark.parametrize(
    "restore",
    [lambda w, scale: w, lambda w, scale: scale * w, lambda w, scale: (w - scale) / scale],
)
def test_a_quantised_buffer_is_a_weight(restore):
    model = module(lambda self, x: F.linear(x, restore(self.w.to(x.dtype), self.scale)))
    model.register_buffer("scale", torch.ones(8, 1))
    model.register_buffer("w", torch.ones(8, 16, dtype=torch.int8))
    found = figures(model, torch.ones(1, 16))
    assert (found["parameters"], found["weight_bytes"]) == (128, 128)


@pytest.mark.parametrize(
    "layer",
    [nn.Linear(4, 8), nn.LSTM(4, 8, 2, bidirectional=True), nn.GRU(4, 8), nn.LSTMCell(4, 8)],
)
def test_dynamic_quantisation_keeps_the_figures(layer):
    model, x = nn.Sequential(layer), torch.ones((2, 4) if "Cell" in str(layer) else (3, 2, 4))
    found = figures(torch.ao.quantization.quantize_dynamic(model), x)
    assert found["parameters"] == sum(each.numel() for each in model.parameters())
    stored = sum(each.numel() * (1 if each.dim() > 1 else 4) for each in model.parameters())
    assert (found["weight_bytes"], found["macs"]) == (stored, exact(model, x))


@pytest.mark.parametrize("layer", [nn.Conv1d(4, 6, 3, 2), nn.Conv2d(4, 6, 3, groups=2)])
def test_static_quantisation_keeps_the_figures(layer):
    quantization = torch.ao.quantization
    x = torch.ones((1, 4, 9, 9)[: layer.weight.dim()])
    model = quantization.QuantWrapper(nn.Sequential(layer)).eval()
    model.qconfig = quantization.default_qconfig
    found = figures(quantization.convert(quantization.prepare(model)), x)
    assert found["parameters"] == layer.weight.numel() + 6
    assert (found["weight_bytes"], found["macs"]) == (layer.weight.numel() + 24, exact(layer, x))
