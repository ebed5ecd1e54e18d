"""Every operator case of the `onnx` package, judged by the outputs that come with it."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from exporter.ir import validate
from exporter.passes.inline import inline
from exporter.readers import Request
from exporter.readers.onnx.model import read_model
from exporter.readers.onnx.ops import TABLE
from tests.support.onnx_models import contradicts, has_onnx

NEWEST_OPSET = 29


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    assert len(found) > 1000
    return found


def read(model, warn=lambda warning: None):
    """Go straight to the reader: finding it would take longer than reading these models."""
    graph = read_model(model, Request(warn=warn))
    validate(graph)
    validate(inline(graph))
    return graph


def as_array(data):
    return numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def tensors(infos, data):
    pairs = zip(infos, data, strict=False)
    return [(info, as_array(each)) for info, each in pairs if info.type.HasField("tensor_type")]


def undeclared(case):
    """Return the model without its outputs' types, so that all we state is our own work."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.ClearField("type")
    return model


def judge(case, graph, symbols=None):
    """Return, for each tensor output, what we state and whether that is wrong."""
    stated = {node.name: node.inputs[0] for node in graph.outputs}
    outputs = tensors(case.model.graph.output, case.data_sets[0][1])
    results = [(stated[info.name], array) for info, array in outputs]
    for each, array in results:
        yield case.name, each, contradicts(each, array, symbols)


def check(verdicts, least_known):
    """Demand that no dtype, rank or size is wrong, and that this share of shapes is whole."""
    assert [(name, each) for name, each, is_wrong in verdicts if is_wrong] == []
    shapes = [each.shape for _, each, _ in verdicts]
    assert np.mean([shape is not None and None not in shape for shape in shapes]) >= least_known


def test_every_standard_op_is_in_the_table():
    schemas = onnx.defs.get_all_schemas_with_history()
    names = {
        f"{each.domain}:{each.name}"
        for each in schemas
        if each.domain in ("", "ai.onnx.ml") and each.since_version <= NEWEST_OPSET
    }
    assert names - TABLE.entries.keys() == set()


def test_every_case_converts_without_a_warning(cases):
    warned = []
    verdicts = [each for case in cases for each in judge(case, read(case.model, warned.append))]
    check(verdicts, 0.98)  # The sizes of the rest depend on the data.
    assert all(each.shape is not None for _, each, _ in verdicts)
    assert warned == []


def test_shapes_follow_from_constant_inputs(cases):
    verdicts = []
    for case in cases:
        model = undeclared(case)
        given = list(tensors(model.graph.input, case.data_sets[0][0]))
        if not has_onnx("1.19") and any(np.asarray(x).dtype.names for _, x in given):
            continue  # It has no true dtypes of under a byte, and cannot pack them all.
        for info, array in given:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), info.name))
        model.ir_version = 3  # In which an initializer cannot be overridden.
        verdicts += judge(case, read(model))
    check(verdicts, 0.95)


def test_shapes_follow_from_symbolic_inputs(cases):
    verdicts = []
    for case in cases:
        model, symbols = undeclared(case), {}
        for info, array in tensors(model.graph.input, case.data_sets[0][0]):
            for dim, size in zip(info.type.tensor_type.shape.dim, np.shape(array), strict=False):
                dim.dim_param = f"n{size}"
                symbols[dim.dim_param] = size
        verdicts += judge(case, read(model), symbols)
    check(verdicts, 0.75)
