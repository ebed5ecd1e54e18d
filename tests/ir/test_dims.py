"""Python's own arithmetic is the oracle for the algebra of sizes."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.ir import dims
from exporter.ir.tensors import format_shape

NAMES = ("a", "b", "batch size", "max-len")
FUNCTIONS = {
    dims.add: operator.add,
    dims.subtract: operator.sub,
    dims.multiply: operator.mul,
    dims.floor_divide: operator.floordiv,
    dims.remainder: operator.mod,
    dims.maximum: max,
    dims.minimum: min,
}
TREES = st.recursive(
    st.sampled_from(NAMES) | st.integers(-3, 9),
    lambda inner: st.tuples(st.sampled_from(list(FUNCTIONS)), inner, inner),
    max_leaves=7,
)
SIZES = st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(0, 40)))


def symbolic(tree):
    return tree[0](*map(symbolic, tree[1:])) if isinstance(tree, tuple) else tree


def numeric(tree, sizes):
    if isinstance(tree, tuple):
        return FUNCTIONS[tree[0]](*(numeric(each, sizes) for each in tree[1:]))
    return sizes.get(tree, tree)


@settings(max_examples=600)
@given(TREES, TREES, SIZES)
def test_simplifying_keeps_the_value_and_the_order(first, second, sizes):
    try:
        values = numeric(first, sizes), numeric(second, sizes)
    except ZeroDivisionError:
        return
    assert dims.bind(symbolic(first), sizes) == values[0]
    if dims.is_at_least(symbolic(first), symbolic(second)):
        assert values[0] >= values[1]


def test_halving_five_times_stays_short():
    size = "height"
    for _ in range(5):
        size = dims.add(dims.floor_divide(dims.add(size, -1), 2), 1)
    assert size == "(height + 31)//32"


def test_a_sum_cancels_out_of_a_product():
    total = dims.multiply("batch", "past + seq", 64)
    assert dims.floor_divide(total, dims.multiply(8, "seq+past")) == "8*batch"


def test_an_anonymous_size_is_unknown_until_it_cancels():
    rows = dims.multiply(dims.anonymous(0), 6)
    assert dims.is_unknown(rows)
    assert dims.floor_divide(rows, dims.anonymous(0)) == 6


def test_growth_ends_in_an_unknown_size():
    size = "a + b"
    for _ in range(100):
        size = dims.multiply(size, dims.add(size, 1))
    assert size is None


@pytest.mark.parametrize(
    ("dim", "label"),
    [
        ("past_sequence_length + sequence_length", "past_sequence_length + sequence_length"),
        ("max((height + 15)//16, 2*((height + 31)//32))", "f(height)"),
    ],
)
def test_only_long_arithmetic_is_abridged(dim, label):
    assert format_shape((1, dim)) == f"[1, {label}]"
