import html
import itertools
import re

import pytest
from tensorboard import plugin_util
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import exporter
from exporter.ir import Category, GraphBuilder, Work

ODD = "<b>|*x*|</b> [a](http://b) `c` &amp; \x1b"


def layers(*scopes, batch=2):
    builder = GraphBuilder()
    x = builder.input("x", "float32", (batch, 40))
    for scope in scopes:
        weight = builder.parameter("w", "float32", (40, 40), scope, trainable=True)
        node = builder.node("mm", "", scope, [x, weight], category=Category.MATMUL)
        node.work = Work("out0 * in0[-1]")
        x = node.add_output("float32", (batch, 40))
    builder.output("y", x)
    return builder.graph


def test_weights_that_a_format_leaves_unmarked_are_not_counted_as_zero_trainable():
    graph = layers(("a",), ("b",))
    first, second = (node for node in graph.nodes if "trainable" in node.attrs)
    first.attrs["trainable"] = False
    del second.attrs["trainable"]
    assert "Parameters: 3,200 (1,600 frozen)" in str(exporter.summary(graph))


def cells(markup):
    return [html.unescape(each) for each in re.findall(r"<td[^>]*>(.*?)</td>", markup)]


def logged_text(logdir, tag="graph/summary"):
    (event,) = EventAccumulator(str(logdir)).Reload().Tensors(tag)
    return event.tensor_proto.string_val[0].decode()


def test_the_tree():
    graph = layers(("block", "a"), ("block", "b"), ("head",))
    assert str(exporter.summary(graph)).splitlines()[:7] == [
        "Scope  Class  Output  Parameters     %  Weights   MACs     %  Activations",
        "-----  -----  ------  ----------  ----  -------  -----  ----  -----------",
        "block         2x40         3,200   67%  12.8 kB  6.4 k   67%        640 B",
        "  a    mm     2x40         1,600   33%   6.4 kB  3.2 k   33%        320 B",
        "  b    mm     2x40         1,600   33%   6.4 kB  3.2 k   33%        320 B",
        "head   mm     2x40         1,600   33%   6.4 kB  3.2 k   33%        320 B",
        "Total         2x40         4,800  100%  19.2 kB  9.6 k  100%        960 B",
    ]
    top = exporter.summary(graph, depth=1).to_dict()
    assert [(row["name"], row["children"]) for row in top["scopes"]] == [
        ("block", []),
        ("head", []),
    ]
    assert top["ops"] == {"mm": {"count": 3, "macs": 9600}}


def test_minor_ops_share_a_row():
    builder = GraphBuilder()
    x = builder.input("x", "float32", (2, 3))
    for name, scope in [("", ()), ("", ()), ("pool", ()), ("", ("act",)), ("", ("act",))]:
        x = builder.node("neg", name, scope, [x]).add_output("float32", (2, 3))
    rows = exporter.summary(builder.graph).to_dict()["scopes"]
    found = [(row["name"], row["activation_bytes"], row["children"]) for row in rows]
    assert found == [("(2 ops)", 48, []), ("pool", 24, []), ("act", 48, [])]


def test_names_stay_text_in_every_form(tmp_path):
    graph, shown = layers((ODD,)), ODD.replace("\x1b", "\\x1b")
    exporter.export_to_tensorboard(graph, tmp_path)
    assert shown in str(exporter.summary(graph))
    for markup in (
        exporter.summary(graph)._repr_html_(),
        plugin_util.markdown_to_safe_html(logged_text(tmp_path)),
    ):
        assert cells(markup)[:3] == [shown, "mm", "2x40"]
        assert "<b>" not in markup


def test_the_text_tab_is_bounded_and_adds_up(tmp_path):
    names = map("".join, itertools.product("abcdefghij", repeat=3))
    graph = layers(*(("model", name) for name in names))
    exporter.export_to_tensorboard(graph, tmp_path, name="big")
    text = html.unescape(logged_text(tmp_path, "big/summary"))
    assert len(text.splitlines()) < 150
    assert "Parameters: 1,600,000" in text
    assert "(880 more)" in text
    assert "| 1,408,000 |" in text


def test_equal_blocks_share_a_row_that_counts_them_all_but_the_data_lists_each():
    result = exporter.summary(layers(*(("h", str(n), part) for n in range(5) for part in "ab")))
    rows = [re.split(r"\s\s+", line.strip()) for line in str(result).splitlines()[2:5]]
    assert rows[0][:3] == ["h/0-4 \N{MULTIPLICATION SIGN}5", "2x40", "16,000"]
    assert [row[:5] for row in rows[1:]] == [[part, "mm", "2x40", "8,000", "50%"] for part in "ab"]
    (blocks,) = result.to_dict()["scopes"]
    assert [row["name"] for row in blocks["children"]] == list("01234")


def test_nodes_carry_their_figures():
    graph_def = exporter.to_graph_def(layers(("a",), batch=None))
    attrs = {node.op: node.attr for node in graph_def.node}
    assert (attrs["mm"]["macs"].i, attrs["mm"]["activation_bytes"].i) == (1600, 160)
    assert attrs["mm"]["figures_for"].s == b"batch=1"
    assert (attrs["Parameter"]["parameters"].i, attrs["Parameter"]["weight_bytes"].i) == (
        1600,
        6400,
    )
    assert not {"macs", "parameters"} & set(attrs["Placeholder"])


def test_an_unknown_figure_is_no_attribute():
    graph_def = exporter.to_graph_def(layers(("a",), batch="seq"))
    assert not any({"macs", "activation_bytes"} & set(node.attr) for node in graph_def.node)


def test_a_log_has_the_summary_of_its_model_and_no_difference(tmp_path):
    graph = layers(("a",), ("b",), batch=None)
    exporter.export_to_tensorboard(graph, tmp_path)
    assert exporter.summary(tmp_path, dims={"batch": 5}).macs == 5 * 2 * 1600
    for node in graph.nodes:
        node.work = None
    assert not exporter.diff(graph, tmp_path)


def test_a_drawing_shows_costs_and_is_darkest_where_they_are():
    graph = layers(("block", "a"), ("block", "b"), ("block", "c"), ("head",))
    source = exporter.draw(graph, depth=1, cost="macs").source
    boxes = {
        name: next(line for line in source.splitlines() if f">{name}" in line)
        for name in ("block", "head")
    }
    assert "9.6 k MACs, 75%" in boxes["block"]
    assert "3.2 k MACs, 25%" in boxes["head"]
    light = {
        name: sum(bytes.fromhex(re.search('fillcolor="#(.{6})', line)[1]))
        for name, line in boxes.items()
    }
    assert light["block"] < light["head"]


@pytest.mark.parametrize("arguments", [{"cost": "speed"}, {"cost": "macs", "style": "ports"}])
def test_a_drawing_refuses_what_it_cannot_show(arguments):
    with pytest.raises(exporter.ExportError, match="cost"):
        exporter.draw(layers(("a",)), **arguments)
