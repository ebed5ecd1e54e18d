from exporter import diff
from exporter.ir import GraphBuilder, Mark
from tests.support.contract import by_name, drawable
from tests.support.graphs import at
from tests.support.samples import chain, op


def model(edited):
    builder = GraphBuilder()
    value = builder.input("x", "float32", (2, 3))
    value = op(builder, "Conv", value, scope=("a", "b"), attrs={"stride": 1 + edited})
    if edited:
        scale = builder.parameter("scale", "float32", (3,), ("a", "norm"))
        value = op(builder, "Norm", value, scale, scope=("a", "norm"))
    value = op(builder, "Relu", value, scope=("same",))
    if not edited:
        value = op(builder, "Dropout", value, name="drop", scope=("head",))
    builder.output("y", value)
    return builder.graph


def test_the_text_is_a_tree_of_scopes():
    assert str(diff(model(False), model(True))).splitlines() == [
        "a/  (1 added, 1 changed)",
        "  b/  (1 changed)",
        "    ~ Conv",
        "        stride: 1 -> 2",
        "  norm/  (1 added)",
        "    + Norm 2x3, with scale 3",
        "head/  (1 removed)",
        "  - drop (Dropout) 2x3",
        "",
        "1 added, 1 removed, 1 changed. The values of weights are not compared.",
    ]


def test_the_data_rolls_up_by_scope():
    data = diff(model(False), model(True)).to_dict()
    assert {"scope": "a", "added": 1, "removed": 0, "changed": 1} in data["scopes"]
    assert [weight["path"] for weight in data["added"][0]["weights"]] == ["a/norm/scale"]
    assert data["changed"][0]["changes"] == [
        {"aspect": "setting", "subject": "stride", "before": "1", "after": "2"}
    ]


def test_a_long_report_folds_its_scopes_and_says_so():
    after = chain(1000, "Tanh")
    for index, node in enumerate(after.nodes[1:-1]):
        node.scope = (f"half{index // 500}",)
    result = diff(chain(0), after)
    assert str(result).splitlines()[:2] == ["half0/  (500 added)", "half1/  (500 added)"]
    assert "shortened" in str(result)
    assert len(result.to_dict()["added"]) == 1000


def test_a_name_cannot_forge_a_line():
    after = chain(1, "Tanh\n\x1b[2JNo differences")
    assert str(diff(chain(0), after)).splitlines()[0] == r"+ Tanh\n\x1b[2JNo differences 2x3"


def test_the_merged_graph_has_both_models_and_leaves_them_alone():
    before, after = model(False), model(True)
    merged = diff(before, after).graph
    assert {node.path: node.mark for node in merged.nodes if node.mark} == {
        "a/b/Conv": Mark.CHANGED,
        "a/norm/scale": Mark.ADDED,
        "a/norm/Norm": Mark.ADDED,
        "head/drop": Mark.REMOVED,
    }
    assert at(merged, "a/b/Conv").attrs["changes"] == ("stride: 1 -> 2",)
    nodes = by_name(drawable(merged))
    (drop,) = (name for name, node in nodes.items() if node.op == "Dropout")
    (relu,) = (name for name, node in nodes.items() if node.op == "Relu")
    assert (nodes[drop].input, nodes["y"].input) == ([relu], [relu, f"^{drop}"])
    assert nodes[drop].attr["_XlaCluster"].s == b"removed"
    assert not any(node.mark or "changes" in node.attrs for node in before.nodes + after.nodes)
