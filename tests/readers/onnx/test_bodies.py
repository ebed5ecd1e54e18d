"""Branches, loops and local functions."""

import numpy as np
import pytest

import exporter
from exporter.errors import DamagedModelError, LimitError
from exporter.ir import Binding, BodyKind
from exporter.passes.inline import inline
from exporter.readers.onnx import functions
from tests.support.graphs import at, only, read, with_op
from tests.support.onnx_models import parse, value, wrong_values

LOCAL = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'

BRANCHES = """y = If (c) <
    then_branch = t () => (a) { a = Relu (x) },
    else_branch = e () => (b) { b = Concat <axis = 0> (x, x) }>"""


def test_branches_read_captured_values_and_agree_on_what_they_can():
    graph = read(parse(f"g (float[2, 3] x, bool c) => (y) {{ {BRANCHES} }}"))
    assert [body.kind for body in at(graph, "If").bodies] == [BodyKind.TRUE, BodyKind.FALSE]
    assert value(graph, "a").producer.inputs == [value(graph, "x")]
    assert value(graph, "y").shape == (None, 3)


def test_a_known_condition_picks_its_branch():
    graph = read(parse(f"g (float[2, 3] x) => (y) <bool c = {{0}}> {{ {BRANCHES} }}"))
    assert value(graph, "y").shape == (4, 3)


def loop(condition):
    return parse(f"""
    g (float[1, 3] x) => (all, same, rows) <int64 trips = {{4}}, bool go = {{1}}> {{
        all, same, rows = Loop (trips, go, x, x) <
            body = b (int64 i, bool on, float[?, 3] grown, float[1, 3] kept)
                => (bool more, longer, next, row) {{
                more = {condition}
                longer = Concat <axis = 0> (grown, x)
                next = Neg (kept)
                row = Relu (kept)
            }}>
    }}""")


def test_a_loop_variable_has_the_shape_of_every_iteration():
    model = loop("Identity (on)")
    graph = read(model)
    shapes = [value(graph, name).shape for name in ("grown", "all", "same", "rows")]
    assert shapes == [(None, 3), (None, 3), (1, 3), (4, 1, 3)]
    assert wrong_values(graph, model, {"x": np.ones((1, 3), "f")}) == []
    bindings = only(at(graph, "Loop").bodies).bindings
    assert bindings == (Binding(), Binding(1, 0), Binding(2, 1), Binding(3, 2))
    variable = value(inline(graph), "kept").producer
    assert [each.name for each in variable.inputs] == ["x", "next"]


def test_a_loop_that_may_stop_early_has_no_known_length():
    assert value(read(loop("Less (i, trips)")), "rows").shape == (None, 1, 3)


def test_a_scan_slices_and_stacks_along_its_axes():
    model = parse("""g (float[2] start, float[2, steps] xs) => (total, sums) {
        total, sums = Scan (start, xs) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            body = b (sum, x) => (next, out) { next = Add (sum, x) out = Identity (next) }> }""")
    graph = read(model)
    assert [value(graph, name).shape for name in ("x", "sums")] == [(2,), (2, "steps")]
    assert only(at(graph, "Scan").bodies).bindings == (Binding(0, 0), Binding(1, sliced=True))


def test_a_sequence_map_slices_only_sequences():
    graph = read(
        parse("""g (seq(float[3]) items, float[3] bias) => (ys) {
            ys = SequenceMap (items, bias) <body = b (a, b) => (c) { c = Add (a, b) }> }""")
    )
    assert only(at(graph, "SequenceMap").bodies).bindings == (Binding(0, sliced=True), Binding(1))
    assert (value(graph, "c").shape, value(graph, "ys").dtype) == ((3,), "sequence(float32)")


def test_a_custom_op_shows_its_sub_graph():
    graph = read(
        parse("""g (float[3] x) => (float[3] y) {
            y = custom.Search <decoder = d (float[5] a) => (b) { b = Relu (a) }> (x) }""")
    )
    assert at(inline(graph), "Search/decoder/Relu").outputs[0].shape == (5,)


CALLS = f"""
g (float[2, 3] x, float[5, 3] other) => (c, d) {{
    a = local.Join (x)
    [second] b = local.Join (x)
    c = local.Join <along = 1> (x)
    [Join_7] d = local.Join (other)
}}
{LOCAL} Join <along: int = 0> (v) => (out) {{ out = Concat <axis: int = @along> (v, v) }}"""


def test_calls_share_a_graph_only_when_they_agree():
    graph = read(parse(CALLS))
    bodies = [only(node.bodies).graph for node in with_op(graph, "Join")]
    assert [bodies.index(each) for each in bodies] == [0, 0, 2, 3]
    inside = [
        (node.scope, node.attrs["axis"], node.outputs[0].shape)
        for node in with_op(inline(graph), "Concat")
    ]
    assert inside == [
        (("Join",), 0, (4, 3)),
        (("second-Join",), 0, (4, 3)),
        (("Join_2",), 1, (2, 6)),
        (("Join_7",), 0, (10, 3)),
    ]


def test_past_the_limit_a_shared_graph_assumes_nothing(monkeypatch):
    monkeypatch.setattr(functions, "_MOST_SPECIALISED_NODES", 1)
    graph = read(parse(CALLS))
    assert [value(graph, name).shape for name in "abcd"] == [(4, 3), (4, 3), None, None]
    assert [node.attrs["axis"] for node in with_op(graph, "Concat")] == [0, "@along"]


def test_an_omitted_argument_is_omitted_inside():
    graph = read(
        parse(f"""g (float[2] x) => (y) {{ y = local.Limit (x) }}
        {LOCAL} Limit (v, low) => (out) {{ out = Clip (v, low) }}""")
    )
    assert [each and each.name for each in at(inline(graph), "Limit/Clip").inputs] == ["x", None]


def chain_of_functions(depth, calls):
    bodies = [
        f"{LOCAL} F{level} (v0) => (v{calls}) {{"
        + " ".join(f"v{index + 1} = local.F{level + 1} (v{index})" for index in range(calls))
        + "}"
        for level in range(depth)
    ]
    last = f"{LOCAL} F{depth} (v) => (out) {{ out = Relu (v) }}"
    return parse("\n".join(["g (float[2] x) => (y) { y = local.F0 (x) }", *bodies, last]))


def test_functions_that_each_call_the_next_twice_are_stored_once():
    graph = exporter.read(chain_of_functions(60, calls=2))
    assert (len(graph.graphs()), value(graph, "y").shape) == (62, (2,))


def test_calls_nested_too_deep_are_refused():
    with pytest.raises(LimitError, match="levels"):
        exporter.read(chain_of_functions(300, calls=1))


@pytest.mark.parametrize(
    ("call", "body", "cause"),
    [("(x)", "local.F (v)", "calls itself"), ("(x, x)", "Relu (v)", "does not fit")],
)
def test_an_impossible_call_is_refused(call, body, cause):
    text = f"g (float[2] x) => (y) {{ y = local.F {call} }} {LOCAL} F (v) => (o) {{ o = {body} }}"
    with pytest.raises(DamagedModelError, match=cause):
        exporter.read(parse(text))
