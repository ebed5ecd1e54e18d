"""What a test needs from the machine. Without it the test skips, but in CI it fails.

A CI that has no `../shared` says so with WITHOUT_SHARED=1.
"""

import importlib
import importlib.util
import json
import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"

_NEWEST_ONLY = ("timm", "torchvision")
"""PyPI's torchvision does not import beside a CPU build of torch, so `.venv` has none."""


def missing(what):
    is_excused = what.startswith("../shared") and os.environ.get("WITHOUT_SHARED")
    if os.environ.get("CI") and not is_excused:
        pytest.fail(f"CI needs {what}", pytrace=False)
    pytest.skip(f"needs {what}", allow_module_level=True)


def require(module):
    """Import a framework."""
    package = module.partition(".")[0]
    if importlib.util.find_spec(package) is None:
        if package in _NEWEST_ONLY:
            pytest.skip(f"{package} is tested in the newest environment", allow_module_level=True)
        missing(f"the package {module}")
    try:
        return importlib.import_module(module)
    except (ImportError, AttributeError) as error:
        if package == "exporter":
            raise
        return missing(f"a {module} that imports beside the other packages ({error})")


def program(*names):
    """Return the path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or missing(f"the program {names[0]}")


def shared(relative):
    """Return a path in the folder of real models beside the project."""
    path = SHARED / relative
    return path if path.exists() else missing(f"../shared/{relative}")


@cache
def shared_module(relative):
    spec = importlib.util.spec_from_file_location(Path(relative).stem, shared(relative))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def corpus_files(folder, pattern="*"):
    """Return names to parametrize over. Without the corpus, one name that `shared` reports."""
    return sorted(path.name for path in (SHARED / "corpus" / folder).glob(pattern)) or ["absent"]


def manifest(folder):
    """Return a corpus's entries to parametrize over, or one that `shared` reports as missing."""
    path = SHARED / "corpus" / folder / "manifest.json"
    entries = json.loads(path.read_text()) if path.exists() else [{"file": "absent"}]
    return [pytest.param(entry, id=entry["file"]) for entry in entries]


def hub_file(repository, filename):
    """Download a file from huggingface.co."""
    hub = require("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(repository, filename))
    except Exception as error:
        return missing(f"{repository} from huggingface.co ({error})")
