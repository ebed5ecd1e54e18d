"""What some releases of `onnx` get wrong. `scripts/test-versions` runs these on old ones."""

import onnx
import pytest

import exporter
from exporter.errors import UnknownShapeWarning
from exporter.readers.onnx.protos import stored_tensor
from tests.support.onnx_models import parse, value

HUGE = 1 << 40


@pytest.mark.parametrize(
    ("inputs", "call", "opset"),
    [
        ("float x, float[1,4,1] w", "LSTM <hidden_size = 1> (x, w, w)", 1),
        ("float[2] x, float[1,1,1] w", "RNN <hidden_size = 1> (x, w, w)", 1),
        ("float x", 'Einsum <equation = "ij->i"> (x)', 12),
        ("float[2,2] x", 'Einsum <equation = "ab...,,->z"> (x)', 12),
        ("float[2] x, int64 step", "STFT (x, step)", 17),
        (f"float[1,1,2,2] x, float[{HUGE}] scales", 'Resize (x, "", scales)', 13),
    ],
)
def test_an_op_that_would_crash_or_hang_onnx_has_an_unknown_shape(inputs, call, opset):
    with pytest.warns(UnknownShapeWarning):
        exporter.read(parse(f"g ({inputs}) => (y) {{ y = {call} }}", opset))


def test_an_omitted_operand_does_not_stop_inference():
    model = parse('g (float[2, 3] x, float most) => (y) { y = Clip (x, "", most) }')
    assert value(exporter.read(model), "y").shape == (2, 3)


def test_bits_are_never_shown_as_values():
    tensor = onnx.TensorProto(data_type=onnx.TensorProto.BFLOAT16, dims=[1], raw_data=b"\xc0\x3f")
    assert stored_tensor(tensor).values in (None, (1.5,))


def test_an_op_of_a_newer_opset_asks_for_a_newer_onnx():
    model = parse("g (float[2] x) => (y) { y = Invented (x) }", onnx.defs.onnx_opset_version() + 1)
    with pytest.warns(UnknownShapeWarning, match="Upgrade onnx"):
        exporter.read(model)
