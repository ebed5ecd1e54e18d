import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Or importing it reports to its makers.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_internal_error(monkeypatch):
    """Fail at a fault of ours, which `pytest.raises(ExportError)` would take for a refusal."""
    monkeypatch.setattr("exporter.faults.InternalError", pytest.fail)
