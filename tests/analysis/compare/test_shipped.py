"""Exported programs, OpenVINO files, and tensors that were dumped on a device."""

import copy
import json
import zipfile

import numpy as np
import pytest

import exporter
from exporter.errors import MissingInputsError, ModelRunError, UnsupportedModelError, UsageError
from tests.support.comparing import exported, module, new_path
from tests.support.needs import require

torch = require("torch")
nn = torch.nn
X = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    head = nn.Linear(288, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 5)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), *head
    ).eval()


@pytest.fixture(scope="module")
def faulty(model):
    other = copy.deepcopy(model)
    other[5].eps = 0.1
    return other


def as_program(model, _):
    return torch.export.export(model, (X,))


def as_pt2(model, folder, x=X, **options):
    torch.export.save(torch.export.export(model, (x,), **options), path := new_path(folder, ".pt2"))
    if not any("weights_config" in name for name in zipfile.ZipFile(path).namelist()):
        pytest.skip("this torch pickles a program's weights")
    return path


def as_openvino(model, folder):
    openvino, path = require("openvino"), new_path(folder, ".xml")
    converted = openvino.Core().read_model(exported(model, folder, X))
    openvino.save_model(converted, path, compress_to_fp16=False)
    return path


def tensors_of(model, kept=range(8)):
    return {f"t{place}": model[: place + 1](X).detach().numpy() for place in kept}


def as_dump(model, folder):
    """As another device would: in its own layout, and in no particular order."""
    tensors = {k: np.moveaxis(x, 1, -1) for k, x in reversed(tensors_of(model).items())}
    np.savez(path := new_path(folder, ".npz"), **tensors)
    return path


@pytest.mark.parametrize("shipped", [as_program, as_pt2, as_openvino, as_dump])
def test_a_right_copy_is_close_and_a_fault_is_placed(shipped, model, faulty, tmp_path):
    assert exporter.compare(shipped(model, tmp_path), model, X).close
    assert exporter.compare(model, shipped(faulty, tmp_path), X).first.path_a == "5/layer_norm"


def test_a_program_brings_its_inputs(model, faulty):
    first = exporter.compare(as_program(model, None), faulty).first
    assert [cause.text for cause in first.causes] == ["eps is 1e-05 in A and 0.1 in B."]


@pytest.mark.filterwarnings("ignore::exporter.errors.DataDependentWarning")
def test_a_program_file_runs_with_open_sizes_constants_and_branches(tmp_path):
    def forward(self, x):
        x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.layer(x),))
        return x.reshape(x.shape[0] * 2, -1).max(1)[0], x.split(3, 1)[1] + torch.tensor([2.0])

    model, sizes = module(forward, layer=nn.Linear(4, 4)), ({0: torch.export.Dim("n")},)
    file = as_pt2(model, tmp_path, torch.randn(3, 4), dynamic_shapes=sizes)
    assert exporter.compare(model, file, torch.randn(5, 4)).close


@pytest.mark.parametrize("target", ["builtins.print", "torch.ops.aten.from_file.default"])
def test_a_program_file_can_name_only_ops(target, model, tmp_path):
    with (
        zipfile.ZipFile(as_pt2(model, tmp_path)) as old,
        zipfile.ZipFile(tmp_path / "edited.pt2", "w") as new,
    ):
        for name in old.namelist():
            edited = json.dumps(target).encode()
            new.writestr(name, old.read(name).replace(b'"torch.ops.aten.relu.default"', edited))
    with pytest.raises(UnsupportedModelError, match="We do not run"):
        exporter.compare(model, tmp_path / "edited.pt2", X)


def test_openvino_gives_values_and_misses_its_weights(model, tmp_path):
    file = as_openvino(model, tmp_path)
    (output,) = exporter.read(file, X.numpy(), values=True).outputs
    assert output.inputs[0].statistics.maximum == pytest.approx(model(X).max().item(), rel=1e-4)
    file.with_suffix(".bin").unlink()
    with pytest.raises(ModelRunError, match=r"Put \d+\.bin beside it"):
        exporter.compare(model, file, X)


@pytest.mark.parametrize("kept", [(2, 6, 7), (6, 7)])
def test_a_sparse_dump_narrows_the_fault_to_the_ops_between_two_tensors(kept, model, faulty):
    first = exporter.compare(model, tensors_of(faulty, kept), X).first
    assert first.path_b == "t6"
    assert "5/layer_norm" in [node.path for node in first.later_a]


def test_two_dumps_are_compared_tensor_by_tensor(model, faulty):
    assert exporter.compare(tensors_of(model), tensors_of(faulty)).first.path_a == "t5"


def test_a_dump_of_half_precision_has_that_tolerance_though_saved_as_float32(model):
    halves = {name: x.astype("float16").astype("float32") for name, x in tensors_of(model).items()}
    result = exporter.compare(model, halves, X)
    assert (result.close, result.to_dict()["tolerance"]["dtype"]) == (True, "float16")


def test_a_dump_needs_its_own_inputs_and_an_output(model):
    assert exporter.compare(model, {"input": X, **tensors_of(model)}).close
    with pytest.raises(MissingInputsError, match="that the dump was made with"):
        exporter.compare(model, tensors_of(model))
    with pytest.raises(UsageError, match="none of the model's outputs"):
        exporter.compare(model, tensors_of(model, (0, 2)), X)


def test_a_runtime_must_be_installed_and_be_that_of_a_file(model, tmp_path):
    file = exported(model, tmp_path, X)
    assert exporter.compare(file, file, X, runtime_a="cpu", runtime_b="CPUExecutionProvider").close
    with pytest.raises(UsageError, match=r"must be one of unoptimised, .*CPU"):
        exporter.compare(file, file, X, runtime_b="abacus")
    with pytest.raises(UsageError, match="has a runtime to choose"):
        exporter.compare(model, file, X, runtime_a="CPU")
