"""`ExportedProgram`s and `.pt2` files."""

import json
import re
import subprocess
import sys
import zipfile

import pytest

import exporter
from exporter.errors import DamagedModelError, UnsupportedModelError
from exporter.ir import BodyKind, DTypeAttr
from exporter.passes.inline import inline
from tests.readers.pytorch.models import (
    NET_SCOPES,
    Net,
    ViewWriter,
    layers_behind,
    linears,
    model_of,
    needs_torch,
    nn,
    operands,
    paths,
    torch,
)
from tests.readers.pytorch.oracle import judge
from tests.support.costs import figures, reasons
from tests.support.graphs import at, only, read, with_op

IMAGE = torch.ones(2, 2, 4, 4)
X = torch.ones(3, 4)


@pytest.fixture(params=["live", "file"])
def exported(request, tmp_path):
    def export(model, *args, **options):
        program = torch.export.export(model, args, **options)
        if request.param == "live":
            return read(program)
        torch.export.save(program, tmp_path / "model.pt2")
        return read((tmp_path / "model.pt2").rename(tmp_path / "modèle"))

    return export


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "net.pt2"
    torch.export.save(torch.export.export(Net().eval(), (IMAGE,)), path)
    return path


def rewritten(path, target, change):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(target, "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            data = change(data) if name.endswith(("models/model.json", "program.json")) else data
            if data is not None:
                copy.writestr(name, data)
    return target


def test_scopes_edges_and_settings(exported):
    model = Net().eval()
    graph = exported(model, IMAGE)
    assert [node.scope for node in graph.nodes if node.kind == "op"] == NET_SCOPES
    assert judge(graph, model, (IMAGE,)) == ([], [], 11)
    conv = at(graph, "blocks/0/conv/conv2d")
    assert (conv.attrs["padding"], conv.attrs["module"]) == ((1, 1), "Conv2d")
    assert conv.source == at(read(model, IMAGE), conv.path).source


@needs_torch("2.7", "exports that keep writes in place")
def test_writes_through_views(exported):
    graph = exported(ViewWriter(), X)
    assert layers_behind(graph) == ["abc", "ab"]


@needs_torch("2.7", "exports that keep writes in place")
@pytest.mark.parametrize(
    ("view", "layers"),
    [
        (lambda y: y[0], "a"),
        (lambda y: y[-1], "ab"),
        (lambda y: y[1:].T[:, 0], "a"),
        (lambda y: y.chunk(3)[2], "ab"),
    ],
)
def test_views_are_told_apart_in_a_file_that_stores_no_offsets(view, layers, tmp_path):
    def forward(self, x):
        y = self.a(x)
        seen = view(y)
        y[2:].mul_(self.b(x[0]))
        return seen * 1

    def without_offsets(data):
        return re.sub(rb'("storage_offset": \{"as_int": )\d+', rb"\g<1>0", data)

    program = torch.export.export(
        model_of(forward, **linears("a", "b")).requires_grad_(False), (X,)
    )
    torch.export.save(program, saved := tmp_path / "saved.pt2")
    assert layers_behind(read(rewritten(saved, tmp_path / "old.pt2", without_offsets))) == [layers]


@needs_torch("2.6", "exports that return None and name their arguments")
def test_structures_symbols_and_tied_weights(exported):
    def forward(self, batch, scale):
        with torch.no_grad():
            offset = batch["x"].cos()
        y = self.b(self.a(batch["x"])) * scale + offset
        return {"twice": torch.cat([y, y]).to(torch.half), "none": None, "parts": y.chunk(2, 1)}

    model = model_of(forward, **linears("a", "b"))
    model.b.weight = model.a.weight
    dynamic = ({"x": {0: torch.export.Dim("batch")}}, None)
    graph = exported(model, {"x": X}, 2, dynamic_shapes=dynamic)
    assert paths(graph.inputs) == ["batch/x"]
    assert paths(graph.outputs) == ["twice", "parts/0", "parts/1"]
    symbol = graph.inputs[0].outputs[0].shape[0]
    assert at(graph, "to").outputs[0].shape == (f"2*{symbol}", 4)
    assert at(graph, "to").attrs["dtype"] == DTypeAttr("float16")
    assert operands(at(graph, "add")) == ["mul", "cos"]
    assert len(with_op(graph, "Parameter")) == len(list(model.parameters()))


def test_a_program_in_memory_keeps_the_names_of_its_dims():
    batch = torch.export.Dim("batch", max=99)
    sizes = ({0: batch}, {0: 2 * batch, 1: torch.export.Dim("seq")})
    model = model_of(lambda self, x, y: (x + 1, y + 1))
    graph = read(torch.export.export(model, (X, torch.ones(6, 5)), dynamic_shapes=sizes))
    assert [node.inputs[0].shape for node in graph.outputs] == [("batch", 4), ("2*batch", "seq")]


def test_cond_holds_both_branches(exported):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.a(x), lambda x: self.a.bias + x, (x,))

    graph = exported(model_of(forward, **linears("a")), X)
    assert [body.kind for body in at(graph, "cond").bodies] == [BodyKind.TRUE, BodyKind.FALSE]
    assert operands(only(with_op(inline(graph), "linear"))) == ["x", "a/weight", "a/bias"]


def test_a_loop_feeds_its_results_back():
    from torch._higher_order_ops.while_loop import while_loop

    def forward(self, x):
        step = lambda i, x: (i + 1, x.sin())  # noqa: E731
        return while_loop(lambda i, x: i < 3, step, (torch.tensor(0), x))[1]

    graph = inline(read(torch.export.export(model_of(forward), (X,))))
    sin = only(with_op(graph, "sin"))
    assert list(sin.inputs[0].producer.producers()) == [at(graph, "x"), sin]


def test_a_file_needs_no_pytorch(saved):
    code = "import exporter, sys; exporter.read(sys.argv[1]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, saved], check=True)


def test_a_value_of_the_wrong_type_anywhere_is_read_or_called_damage(tmp_path):
    def places(item):
        for key, member in item.items() if isinstance(item, dict) else enumerate(item):
            yield item, key
            if isinstance(member, dict | list):
                yield from places(member)

    model = model_of(lambda self, x: (x.to("cpu", torch.half) * 0.5)[:, 1:] + self.w)
    model.w = nn.Parameter(torch.ones(3))
    program = torch.export.export(model, (X,), dynamic_shapes=({0: torch.export.Dim("n", max=99)},))
    torch.export.save(program, saved := tmp_path / "saved.pt2")
    found = []
    rewritten(saved, tmp_path / "bad.pt2", lambda data: found.append(json.loads(data)))
    refusals = 0
    for owner, key in list(places(found[0])):
        right = owner[key]
        for owner[key] in (None, 1, "a", [1], {"a": 1}):
            with zipfile.ZipFile(stream := tmp_path / "bad.pt2", "w") as archive:
                archive.writestr("serialized_exported_program.json", json.dumps(found[0]))
            try:
                exporter.read(stream)
            except DamagedModelError:
                refusals += 1
        owner[key] = right
    assert refusals > 100


def test_bad_files_are_named(saved, tmp_path):
    with pytest.raises(DamagedModelError, match="truncated or damaged"):
        read(rewritten(saved, tmp_path / "cut.pt2", lambda data: data[:500]))
    with zipfile.ZipFile(tmp_path / "none.pt2", "w") as archive:
        archive.writestr("none/archive_format", "pt2")
    with pytest.raises(UnsupportedModelError, match="no exported program"):
        read(tmp_path / "none.pt2")
    torch.save(nn.Linear(1, 1).state_dict(), tmp_path / "weights.pt2")
    with pytest.raises(UnsupportedModelError, match="pickle"):
        read(tmp_path / "weights.pt2")


def test_a_file_of_an_early_torch_is_not_called_damaged(tmp_path):
    with zipfile.ZipFile(tmp_path / "early.pt2", "w") as archive:
        program = {"graph_module": {"graph": {"nodes": [{"inputs": 0}]}}, "schema_version": 1}
        archive.writestr("serialized_exported_program.json", json.dumps(program))
    with pytest.raises(UnsupportedModelError, match=r"again with torch 2\.4 or later"):
        exporter.read(tmp_path / "early.pt2")


def test_a_sparse_product_is_not_counted_as_a_dense_one():
    class Product(nn.Module):
        def forward(self, sparse, dense):
            return sparse @ dense, dense @ dense

    arguments = torch.eye(4).to_sparse(), torch.ones(4, 4)
    try:
        program = torch.export.export(Product(), arguments)
    except RuntimeError:
        pytest.skip("This PyTorch cannot export sparse tensors.")
    found = figures(program)
    assert (found["macs"], len(reasons(found))) == (4 * 4 * 4, 1)
