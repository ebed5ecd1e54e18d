import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Or importing it reports to its makers.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
