import json
import zlib
from pathlib import Path

import pytest
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.context import RequestContext
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from exporter import ExportError, ExportWarning, diff, export_to_tensorboard, read, to_graph_def
from exporter.ir.serialization import serialize
from exporter.readers.stored.logs import has_runs_below, is_ours
from exporter.readers.toolkit.files import ModelFile
from tests.support.samples import chain
from tests.support.stored import spelled, version_1_sample, version_2_sample


def length(log, **options):
    """Return which `chain` a log holds."""
    return len(read(log, **options).nodes) - 2


def log_as_another_writer(run, **content):
    writer = EventFileWriter(str(run))
    writer.add_event(Event(**content))
    writer.close()


@pytest.mark.parametrize(("version", "sample"), [(1, version_1_sample), (2, version_2_sample)])
def test_each_version_still_opens_and_is_written_only_where_needed(version, sample):
    graph = read(Path(__file__).with_name(f"version-{version}.tfevents"))
    graph.format = "sample"
    assert spelled(graph) == spelled(sample())
    assert json.loads(zlib.decompress(serialize(sample())))["version"] == version


def test_a_log_holds_the_graph_as_it_was_read(tmp_path):
    file = export_to_tensorboard(version_1_sample(), tmp_path)
    for log in (file, tmp_path):
        assert to_graph_def(log) == to_graph_def(version_1_sample())
        assert not diff(log, version_1_sample())


def test_the_latest_export_is_read_unless_one_is_named(tmp_path):
    for count, name in enumerate([None, "a/é", "b", "a/é", "c"]):
        export_to_tensorboard(chain(count), tmp_path, name=name)
    assert length(tmp_path) == 4
    assert [length(tmp_path, graph=name) for name in ("a/é", "b", "")] == [3, 2, 0]
    with pytest.raises(ExportError, match=r"no graph named 'd'\. Choose from 'c', 'a/é', 'b'"):
        read(tmp_path, graph="d")


def test_one_run_is_found_below_and_several_are_listed(tmp_path):
    log_as_another_writer(tmp_path / "job", summary={"value": [{"tag": "a", "simple_value": 1}]})
    export_to_tensorboard(chain(1), tmp_path / "job" / "graph")
    assert length(tmp_path) == length(tmp_path / "job") == 1
    export_to_tensorboard(chain(2), tmp_path / "other")
    with pytest.raises(ExportError, match=r"(?s)holds 2 runs.*other.*job/graph"):
        read(tmp_path)


def test_a_later_graph_by_another_writer_is_not_ours_to_read(tmp_path):
    export_to_tensorboard(chain(1), tmp_path)
    export_to_tensorboard(chain(2), tmp_path / "below")
    log_as_another_writer(tmp_path, graph_def=to_graph_def(chain(5)).SerializeToString())
    with ModelFile(tmp_path) as run:
        assert not is_ours(run)
        assert not has_runs_below(run)
    assert length(tmp_path, format="tbexport") == 1
    with pytest.warns(ExportWarning, match="may still be logging"):
        export_to_tensorboard(chain(3), tmp_path)
    assert length(tmp_path) == 3


def test_a_url_is_a_log(tmp_path):
    export_to_tensorboard(chain(2), f"memory://{tmp_path.name}/run")
    assert length(f"memory://{tmp_path.name}") == 2


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damage_is_an_error_and_never_an_older_graph(tmp_path, damage):
    export_to_tensorboard(chain(1), tmp_path)
    file = Path(export_to_tensorboard(chain(2), tmp_path))
    data = bytearray(file.read_bytes())
    stored = data.index(b"tbexport/graph")
    for position in range(stored, stored + 200, 7):
        flipped = data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]
        file.write_bytes(data[:position] if damage == "cut" else flipped)
        with pytest.raises(ExportError, match="truncated or damaged"):
            read(tmp_path)


def test_tensorboard_lists_nothing_for_the_stored_graph(tmp_path):
    export_to_tensorboard(chain(1), tmp_path)
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    provider = data_provider.MultiplexerDataProvider(runs, str(tmp_path))
    for listing in (provider.list_scalars, provider.list_tensors, provider.list_blob_sequences):
        assert not listing(RequestContext(), experiment_id="", plugin_name="tbexport")
    assert provider.list_blob_sequences(RequestContext(), experiment_id="", plugin_name="graphs")
