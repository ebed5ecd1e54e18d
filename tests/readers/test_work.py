"""Real files of the formats whose frameworks cannot count for us. Counts follow from the layers."""

import pytest

from tests.support.costs import figures, reasons
from tests.support.needs import shared

RESNET_8 = 32 * 32 * 16 * (27 + 2 * 144) + 640
RESNET_8 += 16 * 16 * 32 * (144 + 288 + 16) + 8 * 8 * 64 * (288 + 576 + 32)
COUNTS = {
    "cntk/conv_pool_bn.model": 6 * 20 * 28 * 45 + 8 * 8 * 6 * 54 + 8 * 5,
    "cntk/deconvolution.model": 4 * 8 * 12 * 9 + 2 * (4 * 4 * 6) * (2 * 9),
    "ge/a3c_pong.om": 32 * 9 * (20 * 20 + 9 * 9 * 32 + 4 * 4 * 32) + 512 * 256 + 256 * 6,
    "keras/keras2_resnet.h5": RESNET_8,
    "tflite/resnet_float.tflite": RESNET_8,
    "tflite/lstm_int8.tflite": 28 * 4 * 20 * (28 + 20) + 560 * 10,
    "mindir/lenet.mindir": 4 * 28 * 28 * 25 + 8 * 10 * 10 * 100 + 200 * 16 + 16 * 10,
    "mindir/attention.mindir": 4 * 6 * 16 * 16 + 2 * 6 * 6 * 16,
    "mindir/if_else.mindir": 2 * 4 * 4,
    "paddle/lstm.json": 5 * 64 * (8 + 3 * 16) + 16 * 3,
    "paddle/lstm.pdmodel": 5 * 64 * (8 + 3 * 16) + 16 * 3,
    "paddle/while_loop.json": 5 * 4 * 4,
    "paddle/while_loop.pdmodel": 5 * 4 * 4,
    "paddle/train_main.json": 2 * 4 * 8 + 3 * 8 * 3,  # The input needs no gradient.
}


@pytest.mark.parametrize("name", COUNTS)
def test_multiply_accumulates(name):
    found = figures(shared(f"corpus/{name}"))
    assert (found["macs"], reasons(found)) == (COUNTS[name], [])


def test_a_recurrence_of_cntk_runs_for_its_sequence():
    found = figures(shared("corpus/cntk/lstm.model"), dims={"batch": 2, "sequence": 7})
    assert found["macs"] == 2 * (7 * 4 * 6 * (5 + 6) + 6 * 3)


def test_the_padding_of_a_device_is_no_parameter():
    convolutions, dense = 32 * (9 + 2 * 9 * 32) + 3 * 32, 513 * 256 + 257 * 6
    assert figures(shared("corpus/ge/a3c_pong.om"))["parameters"] == convolutions + dense


@pytest.mark.parametrize(
    ("name", "op"), [("paddle/custom_gap.pdmodel", "gap"), ("tflite/flex_add.tflite", "FlexAddV2")]
)
def test_a_custom_op_is_left_out(name, op):
    assert reasons(figures(shared(f"corpus/{name}"))) == [f"what {op} computes is unknown"]
