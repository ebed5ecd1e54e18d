"""Real OpenVINO, Core ML and TensorRT files agree with what their own tools say of them."""

from collections import Counter

import pytest

import exporter
from exporter.ir import NodeKind, validate
from tests.support.costs import macs
from tests.support.needs import manifest, shared


def as_shape(stated):
    if isinstance(stated, dict):
        return (1 if stated["image"] == "GRAYSCALE" else 3, stated["height"], stated["width"])
    return tuple(stated)


@pytest.mark.parametrize(
    ("format", "entry"),
    [
        (name, *each.values)
        for name in ("openvino", "coreml", "tensorrt")
        for each in manifest(name)
    ],
)
def test_a_file_agrees_with_its_manifest(format, entry):
    graph = exporter.read(shared(f"corpus/{format}/{entry['file']}"), strict=True)
    validate(graph)
    assert graph.format == format
    assert Counter(n.op for n in graph.walk() if n.kind is NodeKind.OP) == entry["ops"]["by_type"]
    inputs = {node.name: node.outputs[0].shape for node in graph.inputs}
    assert inputs == {name: as_shape(each) for name, each in entry["input_shapes"].items()}
    outputs = {node.name: list(node.inputs[0].shape) for node in graph.outputs}
    assert outputs == entry["output_shapes"]
    assert (macs(graph) > 0) == (entry.get("model_type") != "pipeline")
