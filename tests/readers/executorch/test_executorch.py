import struct
from collections import Counter

import pytest

from exporter.errors import DamagedModelError, UsageError
from exporter.ir import NodeKind
from tests.support import executorch_models as models
from tests.support.costs import figures, reasons
from tests.support.graphs import only, read
from tests.support.needs import manifest, shared


def saved(folder, program, length=None):
    (folder / "model").write_bytes(models.as_flatbuffer(program)[:length])
    return folder / "model"


def test_arguments_have_their_names_and_outs_are_no_operands(tmp_path):
    graph = read(saved(tmp_path, models.network()))
    convolution, _, pool, view, _ = (each for each in graph.nodes if each.kind is NodeKind.OP)
    assert (convolution.scope, convolution.input_names) == (("conv",), ("input", "weight", "bias"))
    assert (pool.attrs["kernel_size"], len(pool.inputs)) == ((2, 2), 1)
    assert [each.dtype for each in pool.outputs] == ["float32", "int64"]
    assert view.inputs == pool.outputs[:1]


def test_a_delegate_and_what_a_jump_skips_are_left_out(tmp_path):
    graph = read(saved(tmp_path, models.flow()))
    delegate = only(each for each in graph.nodes if each.op == "delegate:Npu")
    assert [each.shape for each in (*delegate.inputs, *delegate.outputs)] == [(2, 2), (2, 3)]
    assert set(reasons(figures(graph))) == {
        "a delegate is opaque",
        "a jump decides how often it runs",
    }


def test_methods_are_chosen_by_name(tmp_path):
    path = saved(tmp_path, models.flow())
    assert read(path, method="size").nodes[0].attrs["value"].values == (7,)
    with pytest.raises(UsageError, match="It has: size, run"):
        read(path, method="forward")


def test_half_a_file_is_damaged(tmp_path):
    with pytest.raises(DamagedModelError, match="an ExecuTorch program"):
        read(saved(tmp_path, models.network(), 300))


def test_a_file_that_ends_within_its_weights_is_damaged(tmp_path):
    data = models.as_flatbuffer(models.network() | {"4": [{"0q": 0, "1q": 100}]})
    header = struct.pack("<4sI2Q8x", b"eh00", 32, len(data) + 32, len(data) + 32)
    root = struct.pack("<I", int.from_bytes(data[:4], "little") + len(header))
    whole = root + data[4:8] + header + data[8:] + bytes(100)
    (tmp_path / "model").write_bytes(whole)
    assert read(tmp_path / "model").format == "executorch"
    (tmp_path / "model").write_bytes(whole[:-7])
    with pytest.raises(DamagedModelError, match="7 bytes past the end"):
        read(tmp_path / "model")


@pytest.mark.parametrize("entry", manifest("executorch"))
def test_the_corpus_agrees_with_its_manifest(entry):
    path, found = shared(f"corpus/executorch/{entry['file']}"), Counter()
    for method, count in entry["ops_per_method"].items():
        graph = read(path, method=method)
        ops = [each.op for each in graph.nodes if each.kind is NodeKind.OP and each.op != "View"]
        found.update(ops)
        assert len(ops) == count
        assert [list(n.outputs[0].shape) for n in graph.inputs] == entry["input_shapes"][method]
        shapes = [[] if isinstance(x, str) else x for x in entry["output_shapes"][method]]
        assert [list(n.inputs[0].shape) for n in graph.outputs] == shapes
    assert found == entry["ops"]["by_type"]
