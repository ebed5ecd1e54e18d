"""A release of PyTorch may lack any private name. Only the feature that needs it then stops."""

import subprocess
import sys
import warnings

import pytest

import exporter
from exporter.errors import UnsupportedVersionError
from exporter.readers.toolkit.private import Private, PrivateMember
from tests.readers.pytorch.models import nn, ops, torch
from tests.support.needs import ROOT, require

compat = require("exporter.readers.pytorch.compat")

X = torch.ones(3, 4)
READING_NEEDS = ["torch._ops.OpOverload._schema"]
"""Without the names of an op's arguments, no graph would be right."""


def declared():
    for each in vars(compat).values():
        group = vars(each)["privates"] if isinstance(each, compat.ModeStack) else each
        for name in group if isinstance(group, list) else [group]:
            if isinstance(name, Private | PrivateMember):
                yield pytest.param(
                    name, id=name.paths[0] if isinstance(name, Private) else name.path
                )


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True))


def watched(folder):
    from exporter.callbacks import log_next_call

    log_next_call(net := model(), folder)
    return net(X).tolist()


def features(folder):
    return {
        "read": lambda: ops(exporter.read(model(), X)),
        "gradients": lambda: ops(exporter.read(model(), X, gradients=True)),
        "values": lambda: ops(exporter.read(model(), torch.eye(3, 4), values=True)),
        "meta": lambda: ops(exporter.read(model().to("meta"), X)),
        "memory": lambda: exporter.memory(model(), X, training=True).peak_bytes,
        "training": lambda: watched(folder),
    }


def outcomes(folder):
    found = {}
    for name, feature in features(folder).items():
        with warnings.catch_warnings(action="ignore"):
            try:
                found[name] = feature()
            except UnsupportedVersionError as error:
                found[name] = error
    return found


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return outcomes(tmp_path_factory.mktemp("logs"))


def forget_lookups():
    from exporter.readers.pytorch.simulation import kernels
    from exporter.readers.pytorch.tracing import operators

    for each in (operators.operator_for, kernels._kernel_of, compat.dispatch_mode):
        each.cache_clear()
    for stack in (compat.FUNCTION_MODES, compat.DISPATCH_MODES):
        for name in ("_size", "_at", "push", "_pop"):
            vars(stack).pop(name, None)


@pytest.mark.parametrize("name", list(declared()))
def test_each_private_name_can_go(name, expected, tmp_path, request):
    with pytest.MonkeyPatch.context() as patch:
        if isinstance(name, Private):
            patch.setattr(name, "paths", (name.paths[0] + "_gone",))
            patch.setattr(name, "_found", None)
        else:
            patch.setattr(name, "name", name.name + "_gone")
        forget_lookups()
        found = outcomes(tmp_path)
    forget_lookups()
    for feature, outcome in found.items():
        if isinstance(outcome, UnsupportedVersionError):
            assert name.purpose in str(outcome)
            is_old = torch.__version__ < "2.7"  # It has fewer public ways, and no longer changes.
            assert feature != "read" or is_old or request.node.callspec.id in READING_NEEDS
        else:
            assert outcome == expected[feature], feature
    assert compat.FUNCTION_MODES.modes() == compat.DISPATCH_MODES.modes() == []


def test_nothing_private_is_looked_up_at_import():
    code = """
import importlib, pkgutil, sys
from exporter.readers import pytorch
from exporter.readers.toolkit import private
private._resolve = lambda path: sys.exit(f"{path} was looked up")
for each in pkgutil.walk_packages(pytorch.__path__, pytorch.__name__ + "."):
    importlib.import_module(each.name)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0
