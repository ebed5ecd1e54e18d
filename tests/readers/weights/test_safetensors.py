import json

import pytest

from exporter import diff
from tests.support.needs import require


@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        ("F8_E4M3", "float8_e4m3fn"),
        ("F8_E5M2", "float8_e5m2"),
        ("F8_E4M3FNUZ", "float8_e4m3fnuz"),
        ("F8_E5M2FNUZ", "float8_e5m2fnuz"),
        ("F8_E8M0", "float8_e8m0fnu"),
    ],
)
def test_floats_of_eight_bits_are_compared_as_numbers(code, dtype, tmp_path):
    number = getattr(require("ml_dtypes"), dtype, None) or pytest.skip("ml_dtypes is too old")
    header = json.dumps({"w": {"dtype": code, "shape": [1], "data_offsets": [0, 1]}}).encode()
    for name, value in (("a", 0.5), ("b", 4)):
        data = len(header).to_bytes(8, "little") + header + number(value).tobytes()
        (tmp_path / name).write_bytes(data)
    found = diff(tmp_path / "a", tmp_path / "b", weights=True).to_dict()
    assert [each["largest_change"] for each in found["weights"]["changed"]] == [3.5]
