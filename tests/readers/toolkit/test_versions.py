import pytest

from exporter.errors import MissingDependencyError
from exporter.readers.toolkit.versions import require_version


@pytest.mark.parametrize(
    "installed", ["2.4", "2.4.0a0+git12", "2.4.1.post100", "2.10.0", "3", "dev", "0.0.0"]
)
def test_a_version_from_the_floor_on_passes(installed):
    assert require_version("torch", installed, "2.4") is None


@pytest.mark.parametrize(("installed", "floor"), [("2.3.1+cpu", "2.4"), ("0.4.9", "0.4.35")])
def test_an_older_version_gets_a_message_that_names_both(installed, floor):
    with pytest.raises(MissingDependencyError) as caught:
        require_version("torch", installed, floor)
    assert f"torch {installed} is installed" in str(caught.value)
    assert f"torch {floor} or later" in str(caught.value)
