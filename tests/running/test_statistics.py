import numpy as np
import pytest

from exporter.ir import GraphBuilder
from exporter.running.statistics import PIECE, record


def measured(*arrays):
    value = GraphBuilder().node("op").add_output()
    for array in arrays:
        record(value, array)
    return value.statistics


@pytest.mark.parametrize(
    ("dtype", "scale", "shift"),
    [
        ("float32", 1, 0),
        ("float32", 1e36, 0),
        ("float32", 1e-36, 0),
        ("float32", 1, 1e4),
        ("float16", 1e4, 0),
        ("float64", 1e150, 0),
        ("int64", 1e12, 0),
        ("uint8", 10, 100),
        ("bool", 1, 0),
    ],
)
def test_figures_are_those_of_numpy_in_double_precision(dtype, scale, shift):
    noise = np.random.default_rng(0).normal(size=(3, PIECE - 5)).clip(-1, None)
    array = ((noise + 1) * scale + shift).astype(dtype).T
    found, exact = measured(array), array.astype("float64")
    assert (found.minimum, found.maximum) == (exact.min(), exact.max())
    assert (found.mean, found.std) == pytest.approx((exact.mean(), exact.std()), rel=1e-4, abs=0)
    assert found.zero_share == (exact == 0).mean()


def test_what_is_not_finite_is_counted_and_left_out_of_the_figures():
    found = measured(np.array([np.nan, np.inf, -np.inf, -np.inf, 0, 4]), np.full(2, np.nan))
    assert (found.nans, found.infinities, found.minus_infinities) == (3, 1, 2)
    assert (found.minimum, found.maximum, found.mean, found.std) == (0, 4, 2, 2)
    assert (found.zero_share, found.non_finite_share) == (1 / 8, 6 / 8)


@pytest.mark.parametrize("array", [np.zeros((2, 0)), np.array(["text"])])
def test_a_tensor_without_numbers_has_no_statistics(array):
    assert measured(array) is None
