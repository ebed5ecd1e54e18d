"""TorchScript files, read without PyTorch."""

import json
import warnings
from collections import Counter

import pytest

import exporter
from exporter.errors import DamagedModelError, LimitError, UnknownShapeWarning, UsageError
from exporter.ir import BodyKind
from tests.support import torchscript_models as models
from tests.support.costs import figures
from tests.support.graphs import read_quietly
from tests.support.needs import shared

CORPUS = ["silero_vad.jit", "mlp_1000_100_10.dat", "exported_method.dat", "tch_foo3.pt"]
ON_NUMBERS = ("aten::__", "aten::eq", "aten::ne", "aten::dim", "aten::gt", "aten::format")
"""PyTorch keeps some tests of constants, and some messages, that we work out."""


@pytest.fixture
def save(tmp_path):
    def save(*args, **changed):
        path = tmp_path / "model.bin"
        path.write_bytes(models.as_archive(models.members(*args) | changed))
        return path

    return save


def output_shapes(graph):
    return [list(node.inputs[0].shape) for node in graph.outputs]


def test_sizes_give_shapes_and_costs(save):
    graph = exporter.read(save(), (5, 4))
    assert (graph.format, output_shapes(graph)) == ("torchscript", [[3, 5, 4], [5, 4]])
    kinds = [[body.kind for body in node.bodies] for node in graph.nodes if node.bodies]
    assert kinds == [[BodyKind.BODY], [BodyKind.TRUE, BodyKind.FALSE]]
    assert [node.scope for node in graph.walk() if node.op == "linear"] == [("größe",)]
    summary = exporter.summary(graph)
    assert (summary.parameters, summary.macs) == (16, 3 * 5 * 16)


def test_a_symbolic_size_is_bound_later(save):
    assert exporter.summary(save(), ("n", 4), dims={"n": 7}).macs == 3 * 7 * 16


def test_without_sizes_the_checks_stay(save):
    with pytest.warns(UnknownShapeWarning, match="no sizes for 'x'"):
        graph = exporter.read(save())
    assert [node.name for node in graph.inputs] == ["x", "scale"]
    assert "RaiseException" in {node.op for node in graph.walk()}


def test_inputs_that_the_model_refuses(save):
    with pytest.raises(UsageError, match="refuses these inputs: rank 3"):
        exporter.read(save(), (1, 5, 4))


def test_a_pickle_calls_nothing(save, tmp_path):
    made = tmp_path / "made"
    call = b"cos\nmkdir\n(" + models.text(str(made)) + b"tR"
    with pytest.raises(DamagedModelError, match=r"never calls os\.mkdir"):
        exporter.read(save(models.LINEAR, models.module("Linear", weight=call)))
    assert not made.exists()


def test_code_runs_nothing(save, tmp_path):
    made = tmp_path / "made"
    code = models.LINEAR.replace("self.weight", f"__import__('os').mkdir({str(made)!r})")
    with pytest.raises(DamagedModelError):
        exporter.read(save(code, models.module("Linear")))
    assert not made.exists()


def test_endless_recursion_is_past_a_limit(save):
    code = models.LINEAR.replace("self.weight", "self.forward(input)")
    with pytest.raises(LimitError):
        exporter.read(save(code, models.module("Linear")))


def test_other_methods_by_option():
    path = shared("corpus/torchscript/exported_method.dat")
    graph = exporter.read(path, ((2, 3), 5), method="add_scalar")
    assert [node.attrs["other"] for node in graph.nodes if node.op == "add"] == [5]
    with pytest.raises(UsageError, match="'forward', 'add_scalar', 'predict'"):
        exporter.read(path, method="encode")


@pytest.mark.parametrize("name", CORPUS)
def test_the_corpus_agrees_with_its_manifest(name):
    path = shared(f"corpus/torchscript/{name}")
    entries = json.loads(path.with_name("manifest.json").read_text())
    entry = next(each for each in entries if each["file"] == name)
    with warnings.catch_warnings(action="ignore"):
        ops = Counter(f"aten::{node.op}" for node in exporter.read(path).walk())
    expected = {op: n for op, n in entry["ops"]["by_type"].items() if not op.startswith(ON_NUMBERS)}
    if name.startswith("silero"):  # It also computes with its own settings.
        expected = {
            op: n for op, n in expected.items() if op[6:] not in ("add", "div", "Int", "neg")
        }
    assert {op: ops[op] for op in expected} == expected
    inputs = (*map(tuple, entry["input_shapes"]), *[16000] * name.startswith("silero"))
    graph = exporter.read(path, inputs)
    assert output_shapes(graph) == entry["output_shapes"]
    found = figures(graph)
    assert (found["parameters"], found["incomplete"]) == (entry["parameters"], [])


def test_nested_loops_whose_shapes_grow_are_not_unrolled_without_end(save):
    code = models.STEPS.partition("    if torch.ne")[0]
    for depth in range(3):
        code += f"{'  ' * depth}    for i{depth} in range(800):\n"
    code += "          x = torch.cat([x, torch.slice(x, 0, 0, 1)])\n    return (x, x)\n"
    graph = read_quietly(save(models.LINEAR + code), (1, 4))
    assert "Loop" in [node.op for node in graph.nodes]
    assert graph.outputs[0].inputs[0].shape == (None, 4)
