"""Times, bytes and the user's own figures, in the table, the drawing and the dashboard."""

import json
import re

import pytest

import exporter
from exporter.errors import UsageError
from exporter.ir import GraphBuilder, Measurement, Profile
from exporter.writers.tensorboard import folding
from tests.support.contract import by_name, logged
from tests.support.graphs import only
from tests.support.samples import op


def blocks(is_timed=False):
    """Four equal blocks of two scopes. Each op gives 24 bytes, and takes 0.75 microseconds."""
    builder = GraphBuilder()
    value = builder.input("x", "float32", (2, 3))
    for number in "0123":
        for part in ("attention", "mlp"):
            for type in ("Exp", "Relu"):
                value = op(builder, type, value, name=type, scope=("layers", number, part))
                value.producer.measurement = Measurement(0.75, 24) if is_timed else None
    builder.output("y", value)
    builder.graph.profile = Profile("trace", "GPU:1") if is_timed else None
    return builder.graph


def column(rows, key, path=""):
    for row in rows:
        yield path + row["name"], row[key]
        yield from column(row["children"], key, f"{path}{row['name']}/")


def test_numbers_add_up_into_scopes_unless_a_scope_has_its_own():
    overlay = {"layers/0/mlp": 1, "layers.1.mlp.Exp": 2, "layers/2": 4, "layers/2/mlp": 100}
    data = exporter.summary(blocks(), overlay=overlay).to_dict()
    found = dict(column(data["scopes"], "overlay"))
    assert [found[f"layers/{each}"] for each in "0123"] == [1, 2, 4, None]
    assert (data["overlay"], found["layers/2/mlp"], found["layers/0/mlp/Exp"]) == (7, 100, None)


def test_a_drawing_keeps_a_named_scope_apart_from_its_equals(tmp_path):
    (path := tmp_path / "own.json").write_text(json.dumps({"layers/3/mlp": 0.7}), "utf-8-sig")
    source = exporter.draw(blocks(), overlay=path, depth=1).source
    assert source.count("#fc8050") == 1
    assert ">0.7<" in source


def test_categories_have_colours_a_column_and_clusters(tmp_path):
    overlay = {"layers/0": "frozen", "layers/1/mlp": "<tuned>"}
    source = exporter.draw(blocks(), overlay=overlay).source
    assert "frozen" in source
    assert "&lt;tuned&gt;" in source
    assert re.search(r"mlp .* <tuned>", str(exporter.summary(blocks(), overlay=overlay)))
    exporter.export_to_tensorboard(blocks(), tmp_path, overlay=overlay)
    run = logged(tmp_path)
    assert by_name(run.Graph())["layers/0/mlp/Exp"].attr["_XlaCluster"].s == b"frozen"
    assert run.Tags()["run_metadata"] == ["activation_bytes"]


@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        ({"layers/3/mpl": 1}, "Did you mean 'layers/3/mlp'"),
        ({"layers/0": 1, "layers/1": "a"}, "both numbers and categories"),
        ({"layers/0": float("nan")}, "no finite number"),
        ([1], "is a list"),
    ],
)
def test_a_wrong_overlay_is_refused_before_anything_is_written(overlay, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        exporter.export_to_tensorboard(blocks(), tmp_path / "run", overlay=overlay)
    assert not (tmp_path / "run").exists()


def test_a_time_is_drawn_only_if_it_was_measured():
    assert "Time: 12 us" in exporter.draw(blocks(is_timed=True), cost="time").source
    with pytest.raises(UsageError, match="profile=True"):
        exporter.draw(blocks(), cost="time")


@pytest.mark.filterwarnings("ignore::exporter.errors.FoldedGraphWarning")
@pytest.mark.parametrize("most_nodes", [100, 8])
def test_tags_add_up_name_the_real_device_and_bytes_are_no_time(tmp_path, monkeypatch, most_nodes):
    monkeypatch.setattr(folding, "MOST_NODES", most_nodes)
    exporter.export_to_tensorboard(blocks(is_timed=True), tmp_path)
    run = logged(tmp_path)
    timed = only(run.RunMetadata("profile").step_stats.dev_stats)
    assert timed.device == "/device:GPU:1"
    assert sum(each.all_end_rel_micros for each in timed.node_stats) == 12
    sized = only(run.RunMetadata("activation_bytes").step_stats.dev_stats).node_stats
    assert {each.node_name for each in sized} <= by_name(run.Graph()).keys()
    assert sum(each.memory[0].total_bytes for each in sized) == 16 * 24
    assert not any(each.all_end_rel_micros for each in sized)


def test_an_earlier_graphs_profile_is_emptied(tmp_path):
    exporter.export_to_tensorboard(blocks(is_timed=True), tmp_path)
    exporter.export_to_tensorboard(blocks(), tmp_path, name="other")
    assert logged(tmp_path).RunMetadata("profile").step_stats.dev_stats
    exporter.export_to_tensorboard(blocks(), tmp_path)
    assert not logged(tmp_path).RunMetadata("profile").step_stats.dev_stats
