import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from exporter.errors import DataDependentWarning, IncompleteGraphWarning
from exporter.ir import Category
from tests.readers.pytorch.models import (
    ViewWriter,
    jit,
    layers_behind,
    linears,
    model_of,
    needs_torch,
    nn,
    operands,
    ops,
    torch,
)
from tests.readers.pytorch.oracle import judge
from tests.support.graphs import ancestors, at, only, read, read_quietly, with_op

F = nn.functional
X = torch.ones(3, 4)


@torch.library.custom_op("exporter_test::twice", mutates_args=("out",))
def twice(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x * 2)


class InNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(np.sin(x.detach().numpy()))


class Marked(torch.Tensor):
    pass


def sine_times(x, y):
    return torch.sin(x) * y


def setitem_then_old_view(self, x):
    y = self.a(x)
    row = y[0]
    y[0, 1:] = self.b(x)[0, 1:]
    return row * 2


def masked_write(self, x):
    y = self.a(x)
    y[x > 0] = self.b(x).flatten()
    return y


def write_through_transpose(self, x):
    y = self.a(x)
    y.T[1].add_(self.b(x)[:, 0])
    return y


def read_before_write(self, x):
    y = self.a(x)
    early = y + 1
    y += self.b(x)
    return early, y


def freed_tensors(self, x):
    for _ in range(50):
        self.b(x)
        constant = torch.from_numpy(np.ones(4, "float32"))
    return self.a(x) + constant


def gradient_inside(self, x):
    x = x.requires_grad_()
    return torch.autograd.grad(self.a(x).tanh().sum(), x, create_graph=True)[0]


def under_autocast(self, x):
    with torch.autocast("cpu"):
        return self.a(x).float() + self.b(x)


def checkpointed(self, x):
    return torch.utils.checkpoint.checkpoint(self.a, self.b(x), use_reentrant=False)


EXACT = [
    setitem_then_old_view,
    masked_write,
    write_through_transpose,
    read_before_write,
    freed_tensors,
    gradient_inside,
    under_autocast,
    checkpointed,
    lambda self, x: (self.a(x).type_as(self.b(x)), self.a(x).view_as(self.b(x))),
    lambda self, x: self.a(x) + torch.zeros_like(self.b(x)),
    lambda self, x: torch.vmap(lambda row: self.a(row) * self.b.bias)(x),
    lambda self, x: torch.vmap(self.a, in_dims=1, out_dims=1)(self.b(x)[:, None].repeat(1, 2, 1)),
    lambda self, x: jit().script(sine_times)(self.a(x), self.b(x)),
    lambda self, x: (self.a(x).as_subclass(Marked) * 2).as_subclass(torch.Tensor),
    lambda self, x: torch.sparse.mm(self.a(x).to_sparse(), self.b.weight),
    lambda self, x: torch.nested.as_nested_tensor([self.a(x), self.b(x)[:2]]).to_padded_tensor(0),
    lambda self, x: torch.nested.as_nested_tensor([self.a(x), x[:2]], layout=torch.jagged).values(),
    lambda self, x: torch.einsum("ij,kj->ik", [self.a(x), self.b(x)]),
    lambda self, x: torch.distributions.Normal(self.a(x), self.b(x).exp()).rsample(),
    lambda self, x: torch.func.functional_call(self.a, {"weight": self.b.weight * 2}, x),
    lambda self, x: torch.view_as_complex(self.a(x).view(3, 2, 2)).real,
    lambda self, x: torch.cat(tensors=[self.a(x), self.b(x)]).max(dim=0),
]


@pytest.mark.parametrize("forward", EXACT, ids=lambda each: str(each.__code__.co_firstlineno))
def test_edges_are_autograds(forward):
    model = model_of(forward, **linears("a", "b"))
    verdict = judge(read(model, X), model, (X,))
    assert verdict.checked
    assert (verdict.lost, verdict.invented) == ([], [])


@pytest.mark.parametrize("training", [False, True])
def test_fast_paths_hide_nothing(training):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).train(training)
    args, kwargs = (X[None],), {"src_key_padding_mask": torch.tensor([[False, False, True]])}
    graph = read(model, args, kwargs=kwargs)
    assert "layers/1/linear2/linear" in ops(graph)
    assert judge(graph, model, args, kwargs)[:2] == ([], [])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.weight_norm,
        nn.utils.parametrizations.weight_norm,
        nn.utils.parametrizations.spectral_norm,
    ],
)
def test_computed_weights_lead_back_to_their_parameters(wrap):
    model = nn.Sequential(wrap(nn.Linear(4, 4)))
    graph = read(model, X)
    weights = [node for node in ancestors(graph.outputs[0]) if node.kind == "parameter"]
    assert {".".join((*n.scope, n.name)) for n in weights} == dict(model.named_parameters()).keys()


def test_the_oracle_notices_lost_and_invented_edges():
    model = model_of(lambda self, x: (self.a(x), self.b(x)), **linears("a", "b"))
    graph = read(model, X)
    graph.outputs[0].inputs = graph.outputs[1].inputs
    verdict = judge(graph, model, (X,))
    assert verdict.lost == [("a/bias", "output_0"), ("a/weight", "output_0")]
    assert verdict.invented == [("b/bias", "output_0"), ("b/weight", "output_0")]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_write_reaches_only_the_views_that_it_overlaps(mode):
    with mode():
        graph = read(ViewWriter(), X)
    assert layers_behind(graph) == ["abc", "ab"]


@pytest.mark.parametrize(
    "write",
    [
        lambda y, z: y.data.copy_(z),
        lambda y, z: setattr(y, "data", z),
        lambda y, z: torch.add(z, 1, out=y),
        lambda y, z: torch.add(z[0], 1, out=y[0]),
        lambda y, z: twice(z, y),
        lambda y, z: torch._foreach_add_([y], [z]),
    ],
)
def test_writes_that_autograd_does_not_see(write):
    def function(y, z):
        write(y, z)
        return y

    graph = read(function, (X, X))
    assert at(graph, "z") in ancestors(graph.outputs[0])


def test_an_idle_dropout_shows_but_takes_no_other_readers():
    model = model_of(lambda self, x: x + self.drop(x), drop=nn.Dropout()).eval()
    assert operands(at(read(model, X), "add")) == ["x", "drop/dropout"]


def test_one_tensor_for_two_inputs_keeps_them_apart():
    assert operands(at(read(lambda a, b: a - b, (X, X)), "sub")) == ["a", "b"]


def test_a_number_that_comes_back_keeps_its_edge():
    with pytest.warns(DataDependentWarning, match="test_edges.py"):
        graph = read(lambda x, y: x * y.mean().item() + torch.tensor(y.tolist()), (X, X))
    assert operands(at(graph, "mul")) == ["x", "item"]
    assert operands(at(graph, "tensor")) == ["tolist"]


def test_numpy_warns_and_a_plain_round_trip_keeps_its_edge():
    with pytest.warns(IncompleteGraphWarning, match="NumPy"):
        graph = read(lambda x: torch.from_numpy(x.numpy()) + 1, X)
    assert at(graph, "x") in ancestors(graph.outputs[0])


def test_a_custom_function_is_one_scope_whose_result_follows_its_operands():
    model = model_of(lambda self, x: InNumpy.apply(self.a(x)), **linears("a"))
    graph = read_quietly(model, X)
    assert {node.scope for node in graph.nodes} == {(), ("a",), ("InNumpy",)}
    assert judge(graph, model, (X,))[:2] == ([], [])


def test_a_kernel_that_we_cannot_see_is_a_warning():
    def function(x):
        out = torch.empty_like(x)
        ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes)
        return out + 1

    with pytest.warns(IncompleteGraphWarning, match="empty_like"):
        read(function, X)


def test_cond_shows_the_branch_taken_with_its_modules():
    model = model_of(
        lambda self, x: torch.cond(x.sum() > 0, lambda x: self.a(x), lambda x: self.b(x), (x,)),
        **linears("a", "b"),
    )
    with pytest.warns(DataDependentWarning):
        graph = read(model, X)
    assert operands(graph.outputs[0]) == ["a/linear"]
    assert at(graph, "b/weight").attrs["unused"]


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@needs_torch("2.5", "flex_attention")
def test_flex_attention_reads_what_its_score_function_captures():
    from torch.nn.attention.flex_attention import flex_attention

    def function(q, bias):
        return flex_attention(q, q, q, lambda score, batch, head, i, j: score + bias[i, j])

    graph = read(function, (torch.ones(1, 1, 4, 16), torch.ones(4, 4)))
    assert at(graph, "bias") in ancestors(graph.outputs[0])
    assert only(with_op(graph, "flex_attention")).category is Category.ATTENTION


@pytest.mark.parametrize("test", [bool, lambda each: each.item()])
def test_a_meta_model_that_branches_says_which_path_it_shows(test):
    def forward(self, x):
        torch._check_tensor_all(self.b.bias == 0)
        return self.a(x) if test(self.a(x).sum() > 0) else self.b(x)

    model = model_of(forward, **linears("a", "b"))
    with pytest.warns(DataDependentWarning, match="path for False"):
        graph = read(model.to("meta"), X)
    assert operands(graph.outputs[0]) == ["b/linear"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:torch")
def test_quantized_tensors():
    quantize = lambda x: F.relu(torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)).dequantize()  # noqa: E731
    assert at(read(quantize, X), "relu").outputs[0].dtype == "quint8"
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))
    assert at(read(model, X), "0/quantized::linear_dynamic").category is Category.MATMUL


def test_other_threads_are_not_recorded():
    def forward(self, x):
        thread = threading.Thread(target=nn.Sequential(nn.Tanh()), args=(X,))
        thread.start()
        thread.join()
        return self.a(x)

    assert ops(read(model_of(forward, **linears("a")), X)) == ["a/linear"]


def test_work_handed_to_another_thread_is_a_warning():
    def forward(self, x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.a, x).result() + 1

    with pytest.warns(IncompleteGraphWarning, match="thread"):
        read(model_of(forward, **linears("a")), X)


@pytest.mark.parametrize(
    "repeat",
    [
        lambda x: torch.repeat_interleave(x, repeats=2, dim=0),
        lambda x: x.repeat_interleave(repeats=2),
        lambda x: x.repeat_interleave(repeats=torch.tensor(2)),
    ],
)
def test_a_keyword_never_replaces_an_operand(repeat):
    node = only(with_op(read(repeat, X), "repeat_interleave"))
    assert (node.input_names[0], operands(node)[0]) == ("input", "x")
