"""Real models of every format keep the dashboard's rules, and draw in it.

A page takes seconds to load, so one model in five is drawn. Set DRAW_ALL=1 to draw them all.
"""

import os

import pytest

import exporter
from tests.support.contract import children
from tests.support.needs import SHARED, shared, shared_module

NOT_MODELS = ("*.truth.json", "manifest.json", "*.md", "LICENSE*", "*.bin")
REFUSED = ("refuse_*", "weights_only.h5", "*.tar.gz", "*.scalars")
MODELS = [
    f"corpus/{path.parent.name}/{path.name}"
    for path in sorted(SHARED.glob("corpus/*/*"))
    if not any(map(path.match, NOT_MODELS + REFUSED))
] or ["absent"]

pytestmark = pytest.mark.filterwarnings("ignore::exporter.ExportWarning")


@pytest.mark.parametrize("model", MODELS)
def test_its_log_keeps_the_rules(model, tmp_path):
    checker = shared_module("tools/check_logdir.py")
    exporter.export_to_tensorboard(shared(model), tmp_path)
    assert checker.problems(checker.load_graph(tmp_path)) == []


@pytest.mark.parametrize("model", MODELS if os.environ.get("DRAW_ALL") else MODELS[::5])
def test_it_draws_with_its_largest_scope_open(model, show):
    dashboard, scopes = show(shared(model)), children(exporter.to_graph_def(shared(model)))
    assert dashboard.shown(".meta") <= scopes.keys()
    if largest := max(filter(None, scopes), key=lambda each: len(scopes[each]), default=None):
        dashboard.expand(largest)
        assert any(name.startswith(f"{largest}/") for name in dashboard.shown())
