"""What only whole processes show: kills, races, import order and the installed package."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest

from exporter import export_to_tensorboard, read, to_graph_def
from tests.support.contract import logged
from tests.support.needs import ROOT, program, require
from tests.support.samples import chain

EXPORT = "import exporter; from tests.support.samples import chain; "
EXPORT += "exporter.export_to_tensorboard(chain({}), {!r})"

FRAMEWORKS = {
    "torch": "torch.nn.ReLU(), torch.ones(2)",
    "tensorflow": "tensorflow.function(lambda x: x + x), tensorflow.ones(2)",
    "keras": "keras.Sequential([keras.Input([2]), keras.layers.ReLU()])",
    "jax": "jax.nn.relu, jax.numpy.ones(2)",
    "paddle": "paddle.nn.ReLU(), paddle.ones([2])",
}


def python(code):
    return subprocess.Popen([sys.executable, "-c", code], cwd=ROOT)


def test_a_kill_during_a_write_leaves_the_old_graph_and_no_half_event_file(tmp_path):
    first = export_to_tensorboard(chain(1), tmp_path)
    # The kernel ends the process as its file passes the size limit.
    dying = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); "
    dying += "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)); "
    dying += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    assert python(dying + EXPORT.format(5000, str(tmp_path))).wait() == -signal.SIGXFSZ
    assert list(map(str, tmp_path.glob("*tfevents*"))) == [first]
    assert logged(tmp_path).Graph() == to_graph_def(chain(1))


def test_processes_that_export_to_one_place_lose_nothing(tmp_path):
    run = tmp_path / "new" / "run"
    racers = [python(EXPORT.format(length, str(run))) for length in range(1, 9)]
    assert [racer.wait() for racer in racers] == [0] * 8
    assert sorted(len(read(path).nodes) - 2 for path in run.iterdir()) == list(range(1, 9))


@pytest.mark.parametrize("ours_first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_we_can_be_imported_before_or_after_a_framework(framework, ours_first):
    require(framework)
    ours = "import exporter\nfrom tests.support.seeds import use_each_schema\nuse_each_schema()"
    steps = [ours, f"import {framework}"][:: 1 if ours_first else -1]
    steps.append(f"assert len(exporter.to_graph_def({FRAMEWORKS[framework]}).node) >= 2")
    assert python("\n".join(steps)).wait() == 0


def built_wheel(folder):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Commit a copy of the project, so that whatever git ignores is missing, as in a clone."""
    shutil.copytree(ROOT / "exporter", folder / "exporter")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = [program("git"), "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([*git, *step], check=True)
    return f"git+{folder.as_uri()}"


WITHOUT_A_FRAMEWORK = f"""
import sys
sys.modules.update(dict.fromkeys({[*FRAMEWORKS]}))
import exporter
from tests.support.seeds import use_each_schema
assert exporter.__file__.startswith(sys.argv[1])
use_each_schema()
"""
README_EXAMPLES = """
import pathlib, sys, exporter
from tests.support.manual import README, with_real_output
assert exporter.__file__.startswith(sys.argv[1])
assert with_real_output(README, pathlib.Path.cwd()) == README.read_text(encoding="utf-8")
"""


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_has_every_file_and_runs_the_readme(source, tmp_path):
    for module in ("hatchling", "pip", "torch", "onnxruntime"):
        require(module)
    site, work = tmp_path / "site", tmp_path / "work"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps"]
    install += ["--no-build-isolation", "--no-compile", "--target", site]
    subprocess.run([*install, source(tmp_path / "source")], cwd=tmp_path, check=True)
    files = (path for path in (ROOT / "exporter").rglob("*.*") if path.suffix != ".pyc")
    assert [path for path in files if not (site / path.relative_to(ROOT)).exists()] == []

    work.mkdir()
    # The checkout comes second, for its tests and examples.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), str(ROOT)])}
    run = partial(subprocess.run, cwd=work, env=environment, check=True)
    run([site / "bin/tbexport", "export", f"{ROOT}/examples/resnet.py:resnet", "--logdir", "logs"])
    assert "Conv" in {node.op for node in logged(work / "logs").Graph().node}
    for code in (WITHOUT_A_FRAMEWORK, README_EXAMPLES):
        run([sys.executable, "-c", code, site])
