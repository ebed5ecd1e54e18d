from random import Random

import numpy as np
import pytest

from exporter.ir.algorithms import dependency_order, on_a_cycle, reached_from, strong_components


@pytest.mark.parametrize("seed", range(40))
def test_orders_and_components_agree_with_the_powers_of_the_adjacency_matrix(seed):
    random, items = Random(seed), range(12)
    edges = np.array([[random.random() < seed / 250 for _ in items] for _ in items])
    reads = [np.flatnonzero(row).tolist() for row in edges].__getitem__
    paths = np.linalg.matrix_power(edges | np.eye(12, dtype=bool), 12)
    expected = {frozenset(np.flatnonzero(row).tolist()) for row in paths & paths.T}
    assert set(map(frozenset, strong_components(items, reads))) == expected
    assert set(reached_from([0], reads)) == set(np.flatnonzero(paths[0]))
    order = dependency_order(items, reads)
    assert sorted(order) == list(items)
    looped = np.flatnonzero((edges @ paths).diagonal()).tolist()
    assert on_a_cycle(order, reads) in (looped or [None])
    if not looped:
        assert all(order.index(read) < order.index(item) for item in items for read in reads(item))


def test_a_long_chain_needs_no_stack():
    items = range(20_000)
    assert dependency_order(items, lambda item: [item + 1]) == list(reversed(items))
    assert len(strong_components(items, lambda item: [(item + 1) % len(items)])) == 1
