"""The short run of `scripts/fuzz.py`."""

import re
import subprocess
import sys

import pytest

from tests.support.needs import ROOT, require
from tests.support.seeds import SEEDS

require("resource")

FAULTY = """
import os
from scripts import fuzz

def spin():
    while True:
        pass

fuzz.SECONDS_CAP = 0.5
cases = [lambda: True, os.abort, spin, lambda: bytearray(1 << 31), {}.popitem, lambda: False]
print(fuzz.fuzz("seed", range(6), lambda number: cases[number]()))
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def report(request):
    chosen = (each for each in request.session.items if "report" in each.fixturenames)
    names = [each.callspec.params["name"] for each in chosen if each.module is request.module]
    done = python("-m", "scripts.fuzz", "--cases=120", *names)
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", SEEDS)
def test_damage_gives_a_graph_or_an_export_error(report, name):
    counts = re.search(rf"^{name}: (\d+) read, (\d+) refused, 0 faults", report, re.MULTILINE)
    assert counts, report
    assert SEEDS[name].is_slow or "0" not in counts.groups()


def test_a_crash_a_hang_and_a_blow_up_are_each_reported_and_survived():
    report = python("-c", FAULTY).stdout
    assert re.findall(r"FAULT seed (\d)", report) == ["1", "2", "3", "4"]
    assert "{'read': 1, 'refused': 1, 'faults': 4}" in report


@pytest.mark.parametrize(
    ("name", "number"),
    [
        pytest.param("layers_model.json", 1610, id="true as a size"),
        pytest.param("net.pte", 447, id="an operator without a name"),
        pytest.param("net.mlir", 150, id="a function without its return"),
    ],
)
def test_rare_damage_is_refused(name, number):
    done = python("-m", "scripts.fuzz", name, f"--first={number}", "--cases=1")
    assert "0 read, 1 refused, 0 faults" in done.stdout
