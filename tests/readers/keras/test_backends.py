"""Keras picks its backend when it is imported, so each other one needs a process of its own."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.keras_versions import needs_keras
from tests.support.needs import missing


@needs_keras((3, 0), "other backends")
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_subclassed_models(backend):
    if not all(map(importlib.util.find_spec, ("keras", backend))):
        missing(f"the packages keras and {backend}")
    names = ("subclassed", "opened_layers", "values", "private_names")
    tests = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *tests]
    environment = os.environ | {"KERAS_BACKEND": backend}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout
