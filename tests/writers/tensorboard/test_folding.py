import pytest

from exporter import ExportError, export_to_tensorboard, subgraph, to_graph_def
from exporter.errors import FoldedGraphWarning
from exporter.writers.tensorboard import folding
from tests.support import samples
from tests.support.contract import assert_drawable, flow_in, logged


@pytest.mark.parametrize("limit", ["MOST_NODES", "MOST_EDGES"])
def test_too_big_a_graph_is_folded_with_its_flow_and_can_be_opened(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(folding, limit, 300)
    graph = samples.dense(400, 3)
    with pytest.warns(FoldedGraphWarning, match="depth 2 only.*--scope"):
        export_to_tensorboard(graph, tmp_path)
    folded = logged(tmp_path).Graph()
    assert_drawable(folded)
    assert flow_in(folded) == flow_in(to_graph_def(graph))
    box = next(node for node in folded.node if node.name.startswith(".part_2/"))
    assert (box.op, len(box.input)) == ("Scope", 3)
    inside = subgraph(tmp_path, scope=box.name).nodes
    assert sum(node.op == "Sum" for node in inside) == box.attr["nodes"].i > 1
    with pytest.raises(ExportError, match="more than TensorBoard can draw"):
        export_to_tensorboard(graph, tmp_path, strict=True)
