"""Weights that are made, swapped or absent during a call."""

import copy

import pytest

import exporter
from tests.readers.pytorch.models import model_of, nn, ops, torch


def makes_a_parameter(self, x):
    if not hasattr(self, "w"):
        self.w = nn.Parameter(torch.ones(x.shape[-1], 3))
    return x @ self.w


def makes_a_layer(self, x):
    if not hasattr(self, "head"):
        self.head = nn.Linear(x.shape[-1], 3, bias=False)
    return self.head(x)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("forward", [makes_a_parameter, makes_a_layer])
def test_a_weight_that_the_first_call_makes_counts(forward, device):
    model, x = model_of(forward), torch.ones(2, 4, device=device)
    assert exporter.summary(model, x).parameters == 12
    assert len(ops(exporter.read(model, x))) == 1
    found = exporter.memory(model, x, training=True, device="cpu")
    assert found.to_dict()["parts_at_most"]["gradients"] == 48
    assert not list(model.parameters())


def test_an_ensemble_under_vmap_counts_each_member_and_keeps_its_shell():
    members = [nn.Linear(16, 4, bias=False) for _ in range(3)]
    shell = copy.deepcopy(members[0]).to("meta")

    def forward(self, x):
        def member(weight):
            return torch.func.functional_call(shell, {"weight": weight}, (x,))

        return torch.vmap(member)(self.weights)

    model = model_of(forward, weights=nn.Parameter(torch.stack([x.weight for x in members])))
    own, found = shell.weight, exporter.summary(model, torch.ones(8, 16))
    assert (found.macs, found.parameters) == (3 * 8 * 16 * 4, 3 * 16 * 4)
    assert exporter.memory(model, torch.ones(8, 16), training=True).peak_bytes
    assert shell.weight is own


@pytest.mark.filterwarnings("ignore::exporter.errors.DataDependentWarning")
@pytest.mark.parametrize(
    "test",
    [
        lambda self, x: (torch.arange(x.shape[1], device=x.device) >= 0).all(),
        lambda self, x: torch.ones(len(x)).sum().item() == 2,
        lambda self, x: [self.narrow(x).mean().item()],
    ],
)
def test_the_meta_device_takes_the_path_that_needs_no_weights(test):
    def forward(self, x):
        assert self.narrow(x[:0]).isfinite().all()
        return self.wide(x) if test(self, x) else x

    with torch.device("meta"):
        model, x = (
            model_of(forward, narrow=nn.Linear(8, 1), wide=nn.Linear(8, 800)),
            torch.zeros(2, 5, 8),
        )
    assert exporter.summary(model, x).macs in (2 * 5 * 8 * 800, 2 * 5 * 8 * 801)


def test_a_registered_flop_formula_counts_a_users_own_op():
    from torch.utils.flop_counter import FlopCounterMode, register_flop_formula

    @torch.library.custom_op("test_weights::product", mutates_args=())
    def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a @ b

    @register_flop_formula(torch.ops.test_weights.product)
    def _(a, b, *, out_shape):
        return 2 * a[0] * a[1] * b[1]

    model = model_of(lambda self, x: product(x, self.w), w=nn.Parameter(torch.ones(4, 3)))
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.ones(5, 4))
    assert exporter.summary(model, torch.ones(5, 4)).macs == 60
    assert counter.get_total_flops() == 120 or torch.__version__ < "2.5"  # That overlooks it.
