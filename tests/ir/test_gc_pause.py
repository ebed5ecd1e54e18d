import gc

import pytest

from exporter.ir.gc_pause import many_objects


@pytest.fixture(autouse=True)
def usual():
    thresholds = gc.get_threshold()
    yield thresholds
    gc.set_threshold(*thresholds)


def test_garbage_is_still_collected():
    freed = []

    class Cycle:
        def __del__(self):
            freed.append(True)

    with many_objects():
        for _ in range(300_000):
            cycle = Cycle()
            cycle.itself = cycle
        assert freed


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_uses_that_overlap_as_in_threads_leave_no_trace(usual, first_to_end):
    uses = [many_objects(), many_objects()]
    for use in uses:
        use.__enter__()
    assert gc.get_threshold()[0] > usual[0]
    uses.pop(first_to_end).__exit__(None, None, None)
    uses.pop().__exit__(None, None, None)
    assert gc.get_threshold() == usual


def test_a_setting_made_meanwhile_is_kept():
    with many_objects():
        gc.set_threshold(123)
    assert gc.get_threshold()[0] == 123
