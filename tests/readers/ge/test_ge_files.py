import tracemalloc

import pytest

import exporter
from exporter.errors import UnsupportedModelError
from exporter.ir import DTypeAttr, Tensor
from tests.support.ge_models import ONNX_DUMP, as_om, as_text, convolution, files
from tests.support.graphs import at, read

FILES = files()


@pytest.fixture
def saved(tmp_path):
    def saved(data):
        (tmp_path / "模型").write_bytes(data)
        return tmp_path / "模型"

    return saved


@pytest.mark.parametrize("name", ["narrow.om", "wide.om", "ge_proto_1.txt"])
def test_every_kind_of_file_gives_one_graph_without_its_extension(saved, name):
    expected = exporter.to_graph_def(saved(FILES["model.air"]))
    assert exporter.to_graph_def(saved(FILES[name])) == expected


def test_onnx_dump(saved):
    graph = read(saved(ONNX_DUMP.encode()))
    assert graph.format == "ge"
    assert at(graph, "w").attrs == {"value": Tensor("int32", (1,), (7,))}
    assert at(graph, "cast").attrs == {"dst_type": DTypeAttr("float32")}
    assert at(graph, "cast").outputs[0].layout == "ND"


def test_a_newer_dump_with_unknown_fields_and_dtypes(saved):
    text = as_text(convolution()).replace("DT_FLOAT", "DT_HIFLOAT8\n novel { a: B }")
    assert at(read(saved(text.encode())), "image").outputs[0].dtype == "hifloat8"


def test_weights_in_text_are_never_held(saved):
    size = 40_000_000
    read(saved(ONNX_DUMP.encode()))  # Imports are not what is measured.
    path = saved(ONNX_DUMP.replace(r"\007", r"\007" * (size // 4)).encode())
    tracemalloc.start()
    try:
        graph = read(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size / 4
    assert at(graph, "w").attrs["value"].values is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [(as_om(convolution(), encrypted=True), "encrypted"), (b"PICO" + bytes(300), "PICO")],
    ids=["encrypted", "pico"],
)
def test_refusals(saved, data, cause):
    with pytest.raises(UnsupportedModelError, match=cause):
        read(saved(data))
