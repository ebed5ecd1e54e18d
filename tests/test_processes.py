"""What only whole processes show: kills, races, import order and the installed package."""

import os
import signal
import subprocess
import sys
import zipfile

import pytest

from exporter import export_to_tensorboard, read, to_graph_def
from tests.support.contract import logged
from tests.support.needs import ROOT, require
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


def test_the_wheel_holds_every_file_of_the_package_and_exports_without_a_framework(tmp_path):
    require("hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    source = (path for path in (ROOT / "exporter").rglob("*.*") if path.suffix != ".pyc")
    assert all((tmp_path / "site" / path.relative_to(ROOT)).exists() for path in source)

    code = f"import sys; sys.modules.update(dict.fromkeys({[*FRAMEWORKS]})); import exporter.cli; "
    code += "assert 'site' in exporter.__file__; exporter.cli.main()"
    command = [sys.executable, "-c", code, "export", f"{ROOT}/examples/resnet.py:resnet"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert "Conv" in {node.op for node in logged(tmp_path / "runs").Graph().node}
