import sys

import pytest

from examples.resnet import resnet
from exporter.cli import main


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "model.onnx").write_bytes(resnet().SerializeToString())


@pytest.fixture
def tbexport(capsys):
    """Run the command, and return its exit status, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return stopped.value.code, *capsys.readouterr()

    return run
