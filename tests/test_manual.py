"""The manual's examples run, in a folder that holds `model.onnx` and `my_project.py`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from examples.resnet import resnet
from tests.support.needs import ROOT, program, require

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MY_PROJECT = """
from examples.resnet import resnet as build_model

def Classifier():
    import torch
    return torch.nn.Linear(8, 2)
"""


def fenced(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


def commands(page):
    """Return the page's uses of our command, but for those that serve until interrupted."""
    lines = fenced(page, "sh").replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("tbexport ") and "--serve" not in line]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if fenced(p, "python") or commands(p)], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    code = fenced(page, "python")
    for module in re.findall(r"^(?:import|from) (\w+)", code, re.M):
        require(module)
    program("dot")
    (tmp_path / "model.onnx").write_bytes(resnet().SerializeToString())
    (tmp_path / "my_project.py").write_text(MY_PROJECT)
    (tmp_path / "example.py").write_text(code)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)}
    for command in [f'"{sys.executable}" example.py', *commands(page)]:
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment)
        assert done.returncode in (
            (0, 1) if re.match("tbexport (diff|compare)", command) else (0,)
        ), command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text(), flags=re.S)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
