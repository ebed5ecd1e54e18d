"""Real models of every format draw in the dashboard."""

import warnings

import pytest

import exporter
from tests.support.contract import children
from tests.support.needs import SHARED, shared, shared_module

NOT_MODELS = ("*.truth.json", "manifest.json", "*.md", "LICENSE*")
REFUSED = ("refuse_*", "weights_only.h5", "*.tar.gz", "*.scalars")
MODELS = [
    f"{path.parent.name}/{path.name}"
    for path in sorted(SHARED.glob("corpus/*/*"))
    if not any(map(path.match, NOT_MODELS + REFUSED))
] or ["absent"]


def run_of(model):
    return f"corpus/{model}"


@pytest.fixture(scope="module")
def failures(logs, request):
    """Export the chosen models at once, so that none waits for TensorBoard to find it."""
    found = {}
    for item in request.session.items:
        if item.module is request.module:
            run = run_of(item.callspec.params["model"])
            try:
                with warnings.catch_warnings(action="ignore", category=exporter.ExportWarning):
                    exporter.export_to_tensorboard(shared(run), logs / run)
            except exporter.ExportError as error:
                found[run] = error
    return found


@pytest.mark.parametrize("model", MODELS)
def test_it_draws_with_its_largest_scope_open(model, failures, logs, dashboard):
    run, checker = run_of(model), shared_module("tools/check_logdir.py")
    assert failures.get(run) is None
    graph_def = checker.load_graph(logs / run)
    assert checker.problems(graph_def) == []
    dashboard.open(run)
    scopes = children(graph_def)
    assert dashboard.shown(".meta") <= scopes.keys()
    if largest := max(filter(None, scopes), key=lambda each: len(scopes[each]), default=None):
        dashboard.expand(largest)
        assert any(name.startswith(f"{largest}/") for name in dashboard.shown())
