import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.readers.aten import aliasing
from exporter.readers.aten.aliasing import Region, Write, WriteLog

LAYOUTS = [((4,), (1,)), ((3,), (8,)), ((2, 2), (8, 1)), ((2, 3), (12, 2)), ((), ()), ((3,), (0,))]
regions = st.builds(lambda x, y: Region(x, *y, 1), st.integers(0, 40), st.sampled_from(LAYOUTS))


def offsets(region):
    found = {region.start}
    for size, stride in zip(region.shape, region.strides, strict=True):
        found = {each + step * stride for each in found for step in range(size)}
    return found


@given(st.lists(regions | st.none(), min_size=15, max_size=40), regions, st.integers(0, 5))
def test_the_writes_that_reach_a_region_are_those_that_share_an_offset(written, read, since):
    log = WriteLog()
    for time, region in enumerate(written, 1):
        log.add(Write(time, region, time))
    assert log.reaching(read, since) == [
        time
        for time, region in enumerate(written, 1)
        if time > since and (region is None or offsets(region) & offsets(read))
    ]


@pytest.mark.parametrize(("step", "stride"), [(500, 1), (1, 500)], ids=["rows", "columns"])
def test_writing_slices_in_turn_compares_few_regions(monkeypatch, step, stride):
    compared = []
    monkeypatch.setattr(aliasing, "_overlap", lambda *pair: compared.append(pair))
    log = WriteLog()
    for index in range(500):
        region = Region(index * step, (500,), (stride,), 1)
        log.reaching(region, 0)
        log.add(Write(index + 1, region, None))
    assert len(compared) < 500
