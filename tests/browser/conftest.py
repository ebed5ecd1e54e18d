import uuid

import pytest

import exporter
from tests.support.dashboard import Dashboard, chromium, tensorboard


# A server for each module: past 40 runs, TensorBoard selects none of them by itself.
@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def address(logs):
    with tensorboard(logs) as started:
        yield started


# Playwright runs an event loop in this thread, which must not outlast the browser tests.
@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def dashboard(browser, address):
    opened = Dashboard(browser, address)
    yield opened
    opened.close()


@pytest.fixture
def run(logs):
    """A new run's directory."""
    return logs / uuid.uuid4().hex


@pytest.fixture
def show(dashboard, run):
    """Export a model and draw it."""

    def export_and_open(model, *args, **kwargs):
        exporter.export_to_tensorboard(model, run, *args, **kwargs)
        dashboard.open(run.name)
        return dashboard

    return export_and_open
