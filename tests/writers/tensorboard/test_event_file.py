import errno
import json
import os
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import fsspec
import pytest
from google.protobuf import text_format
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from exporter import ExportError, ExportWarning, export_to_tensorboard, to_graph_def
from tests.support.contract import logged
from tests.support.dashboard import eventually, tensorboard
from tests.support.needs import require
from tests.support.samples import chain


def log(writer, event):
    event.wall_time = time.time()
    writer.add_event(event)
    writer.flush()


def loss(step):
    return Event(step=step, summary={"value": [{"tag": "loss", "simple_value": step}]})


def finish_long_ago(run):
    for path in run.iterdir():
        os.utime(path, (0, 0))


def served(address, route):
    try:
        with urllib.request.urlopen(f"{address}/data/plugin/{route}") as response:
            return response.read().decode()
    except urllib.error.HTTPError:
        return ""


def serves(address, *, steps, graph):
    scalars = json.loads(served(address, "scalars/scalars?run=.&tag=loss") or "[]")
    text = served(address, "graphs/graph?run=.")
    names = [node.name for node in text_format.Parse(text, GraphDef()).node]
    return len(scalars) == steps and names == [node.name for node in graph.node]


def test_the_last_export_shows_even_if_the_clock_goes_back(tmp_path, monkeypatch):
    export_to_tensorboard(chain(1), tmp_path)
    monkeypatch.setattr("time.time", lambda: 1e9)
    for length in range(2, 6):
        export_to_tensorboard(chain(length), tmp_path)
        assert logged(tmp_path).Graph() == to_graph_def(chain(length))


def test_a_running_job_keeps_logging_beside_the_graph(tmp_path):
    writer = EventFileWriter(str(tmp_path))
    log(writer, loss(0))
    watching = logged(tmp_path)
    with pytest.warns(ExportWarning, match="only after a restart"):
        export_to_tensorboard(chain(1), tmp_path)
    watching.Reload()
    log(writer, loss(1))
    writer.close()
    for loader in (watching.Reload(), logged(tmp_path)):
        assert [scalar.step for scalar in loader.Scalars("loss")] == [0, 1]
    assert logged(tmp_path).Graph() == to_graph_def(chain(1))


def test_an_export_replaces_another_writers_graph(tmp_path):
    writer = EventFileWriter(str(tmp_path))
    for step in range(100):
        writer.add_event(loss(step))
    log(writer, Event(graph_def=to_graph_def(chain(9)).SerializeToString()))
    writer.close()
    finish_long_ago(tmp_path)
    for length in (1, 2):
        export_to_tensorboard(chain(length), tmp_path)
        assert logged(tmp_path).Graph() == to_graph_def(chain(length))


def test_a_summary_writer_stands_for_its_directory(tmp_path):
    with require("torch.utils.tensorboard").SummaryWriter(tmp_path) as writer:
        export_to_tensorboard(chain(1), writer)
        writer.add_scalar("loss", 0.5)
    assert logged(tmp_path).Graph() == to_graph_def(chain(1))
    assert logged(tmp_path).Scalars("loss")[0].value == 0.5


@pytest.mark.parametrize("fast", ["true", "false"])
def test_a_served_run_shows_what_goes_to_its_writer_and_goes_on(tmp_path, fast):
    with (
        require("torch.utils.tensorboard").SummaryWriter(tmp_path) as writer,
        tensorboard(tmp_path, f"--load_fast={fast}") as address,
    ):
        log(writer.file_writer, loss(0))
        log(writer.file_writer, Event(graph_def=to_graph_def(chain(9)).SerializeToString()))
        eventually(lambda: serves(address, steps=1, graph=to_graph_def(chain(9))))
        for length in (1, 2):
            export_to_tensorboard(chain(length), writer)
            graph = to_graph_def(chain(length))
            eventually(partial(serves, address, steps=length, graph=graph))
            log(writer.file_writer, loss(length))
        eventually(lambda: serves(address, steps=3, graph=graph))


@pytest.mark.parametrize("flags", ["--load_fast=true", "--load_fast=false --reload_multifile=true"])
def test_the_advice_for_a_running_jobs_directory_works(tmp_path, flags):
    writer = EventFileWriter(str(tmp_path))
    log(writer, loss(0))
    log(writer, Event(graph_def=to_graph_def(chain(9)).SerializeToString()))
    with pytest.raises(ExportError, match="stops showing that job's new scalars"):
        export_to_tensorboard(chain(1), tmp_path, strict=True)
    assert len(list(tmp_path.iterdir())) == 1
    with tensorboard(tmp_path, *flags.split()) as address:
        eventually(lambda: serves(address, steps=1, graph=to_graph_def(chain(9))))
        with pytest.warns(ExportWarning, match="--reload_multifile=true"):
            export_to_tensorboard(chain(1), tmp_path)
        eventually(lambda: serves(address, steps=1, graph=to_graph_def(chain(1))))
        log(writer, loss(1))
        eventually(lambda: serves(address, steps=2, graph=to_graph_def(chain(1))))
    writer.close()


def test_a_graph_that_a_writer_logged_late_is_replaced_too(tmp_path):
    with require("torch.utils.tensorboard").SummaryWriter(tmp_path) as writer:
        writer.add_text("notes", "x" * (5 << 20))
        export_to_tensorboard(chain(1), writer)
    finish_long_ago(tmp_path)
    export_to_tensorboard(chain(2), tmp_path)
    assert logged(tmp_path).Graph() == to_graph_def(chain(2))


def test_threads_that_export_to_one_place_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(lambda n: export_to_tensorboard(chain(n), tmp_path / "a"), range(16)))
    assert sorted(map(Path, paths)) == sorted((tmp_path / "a").iterdir())
    for length, path in enumerate(paths):
        _, event, *_ = LegacyEventFileLoader(path).Load()
        assert type(to_graph_def(chain(0))).FromString(event.graph_def) == to_graph_def(
            chain(length)
        )


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ExportError, match="No space left"):
        export_to_tensorboard(chain(1), tmp_path / "new" / "run")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("logdir", ["file", "file/below"])
def test_a_file_in_the_way_is_named_and_kept(tmp_path, logdir):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(ExportError, match=r"Cannot write to .*file.*Not a directory"):
        export_to_tensorboard(chain(1), tmp_path / logdir)
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.parametrize("folder", ["日志 [1]", "a::b", "*"])
def test_any_folder_name_is_just_a_name(tmp_path, folder):
    path = Path(export_to_tensorboard(chain(1), tmp_path / folder))
    assert list(tmp_path.rglob("*")) == [tmp_path / folder, path]


def test_a_url_is_a_logdir(tmp_path):
    location = export_to_tensorboard(chain(1), f"memory://{tmp_path.name}/run")
    assert len(fsspec.filesystem("memory").ls(f"{tmp_path.name}/run")) == 1
    fsspec.filesystem("memory").get_file(location, tmp_path / "events.out.tfevents.1")
    assert logged(tmp_path).Graph() == to_graph_def(chain(1))
