import pytest

import exporter
from exporter import errors
from exporter.passes.inline import inline
from tests.support.graphs import ancestors, at, only, read, with_op
from tests.support.mindir_models import LOOP, calls, save


@pytest.fixture
def flat(tmp_path):
    return lambda text, *weights: inline(read(save(tmp_path / "no_extension", text, weights)))


def sources(node):
    return [value.producer.path for value in node.inputs]


def test_recursion_by_jumps_is_a_loop(flat):
    graph = flat(LOOP, "fc.weight")
    assert sources(only(with_op(graph, "LoopVariable"))) == ["x", "While/fc/Mul"]
    assert sources(at(graph, "While/fc/Mul")) == ["While/hx", "While/fc/weight"]
    assert sources(at(graph, "While/Less")) == ["While/hx", "n"]
    assert sources(at(graph, "Tanh")) == ["While"]


def test_branches_that_meet_again_do_not_repeat_what_follows(flat):
    stages = "".join(
        f"""f{n}(x{n}):
            s{n} = Switch(x{n}, yes{n}, no{n})
            r{n} = s{n}(x{n})
        yes{n}(a{n}):
            ya{n} = Tanh(a{n})
            yr{n} = f{n + 1}(ya{n})
        no{n}(b{n}):
            nr{n} = f{n + 1}(b{n})
        """
        for n in range(300)
    )
    graph = flat(stages + "f300(last):")
    assert len(with_op(graph, "Tanh")) == len(with_op(graph, "Switch")) == 300
    assert sources(at(graph, "If_2/then/Tanh")) == ["If"]
    assert set(with_op(graph, "Tanh")) <= ancestors(only(graph.outputs))


def test_an_early_return_merges_with_the_rest(flat):
    graph = flat("""
        main(x):
            s = Switch(x, inner, skip)
            r = s(x)
        inner(a):
            t = Switch(a, early, skip2)
            ir = t(a)
        early(b):
            e = Neg(b)
        skip(c):
            sr = rest(c)
        skip2(d):
            e2 = Exp(d)
            tr = rest(e2)
        rest(f):
            y = Tanh(f)
    """)
    assert sources(at(graph, "Merge")) == ["If", "Tanh"]
    assert at(graph, "If/then/If/else/Exp") in ancestors(at(graph, "Tanh"))


def test_other_recursion_stays_a_call(flat):
    graph = flat("""
        main(x):
            r = f(x)
        f(a):
            b = f(a)
            c = Tanh(b)
    """)
    assert at(graph, "Call").attrs["calls"] == ("f",)
    assert sources(at(graph, "Tanh")) == ["Call"]


def test_only_a_read_after_a_write_waits_for_it(flat):
    text = """
        main(x):
            old = Load(p, U)
            u1 = UpdateState(U, old)
            write = Assign(p, x, u1)
            u2 = UpdateState(u1, write)
            new = Load(p, u2)
            a = Neg(old)
            b = Add(a, new)
    """
    graph = flat(text, "p")
    assert at(graph, "Neg").control_inputs == ()
    assert at(graph, "Add").control_inputs == (at(graph, "Assign"),)


def test_each_call_of_a_cell_has_its_own_scope(flat):
    graph = flat("""
        main(x):
            a = ReLU(x) @block relu
            s = Split(a) @block
            b = TupleGetItem(s, 1)
            c = ReLU(b) @block relu
    """)
    assert sources(at(graph, "block/Split")) == ["block/relu/ReLU"]
    assert at(graph, "block/relu_2/ReLU").inputs == at(graph, "block/Split").outputs[1:]


def test_calls_nest_deeply(flat):
    assert len(with_op(flat(calls(190, twice=False)), "Tanh")) == 190


def test_calls_nested_too_deeply_are_refused(flat):
    with pytest.raises(errors.LimitError):
        flat(calls(300, twice=False))


def test_a_call_of_an_unknown_function_warns(flat):
    with pytest.warns(errors.IncompleteGraphWarning, match="'Call'"):
        graph = flat("main(x, g):\n r = g(x)")
    assert sources(at(graph, "Call")) == ["g", "x"]


def test_truncated_and_encrypted_files_are_named(tmp_path):
    path = save(tmp_path / "model", LOOP, ["fc.weight"])
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(errors.DamagedModelError, match="MindIR"):
        exporter.read(path)
    path.write_bytes(bytes.fromhex("d85e3a7f") + bytes(64))
    with pytest.raises(errors.UnsupportedModelError, match="encrypted"):
        exporter.read(path)
