import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.ir import Category, GraphBuilder, Tensor
from exporter.readers.toolkit.scopes import (
    common_scope,
    place_with_readers,
    scope_ops_by_weights,
    split_path,
)


class Net(GraphBuilder):
    def op(self, *inputs, scope=(), category=Category.OTHER):
        return self.node("Op", "", scope, inputs, category=category).add_output()

    def weight(self, path):
        scope, name = split_path(path)
        return self.parameter(name, None, None, scope)

    def layer(self, x, path):
        return self.op(x, self.weight(f"{path}/weight"))

    def scopes_of(self, *values):
        scope_ops_by_weights(self.graph)
        return ["/".join(value.producer.scope) for value in values]


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/a//b/Op", (("a", "b"), "Op")), ("Op", ((), "Op")), ("", ((), "")), ("//", ((), ""))],
)
def test_split_path(path, expected):
    assert split_path(path) == expected


@given(st.lists(st.lists(st.sampled_from("ab"), max_size=4).map(tuple), min_size=1))
def test_the_common_scope_is_the_deepest_that_holds_all(scopes):
    common = common_scope(scopes)
    assert {scope[: len(common)] for scope in scopes} == {common}
    deeper = {scope[: len(common) + 1] for scope in scopes}
    assert len(deeper) > 1 or deeper == {common}


def test_ops_between_layers_stay_in_their_block():
    net = Net()
    scaled = net.op(net.input("x"))
    first = net.layer(scaled, "one/a")
    inside = net.op(first)
    between = net.op(net.layer(inside, "one/b"))
    last = net.op(net.layer(between, "two/a"))
    assert net.scopes_of(scaled, first, inside, between, last) == ["", "one/a", "one", "", ""]


def test_a_residual_sum_does_not_leave_its_block():
    net = Net()
    x = net.input("x")
    mask, skip = net.op(x), net.layer(x, "one/norm")
    masked = net.op(net.layer(skip, "two/query"), mask)
    total = net.op(net.layer(masked, "two/dense"), skip)
    net.layer(total, "two/norm")
    assert net.scopes_of(mask, masked, total) == ["", "two", "two"]


def test_a_prepared_weight_still_names_its_layer():
    net = Net()
    transposed = net.op(net.weight("fc/weight"))
    product = net.op(net.input("x"), transposed)
    assert net.scopes_of(transposed, product) == ["fc", "fc"]


def test_a_product_with_an_unnamed_weight_joins_its_bias():
    net = Net()
    product = net.op(net.input("x"), net.weight("17"))
    net.op(product, net.weight("fc/bias"), category=Category.ELEMENTWISE)
    unrelated = net.op(product, net.weight("18"))
    net.layer(unrelated, "conv")
    assert net.scopes_of(product, unrelated) == ["fc", ""]


def test_a_shared_weight_moves_to_the_reader_that_it_is_named_after():
    net = Net()
    x, tied = net.input("x"), net.weight("model.head.weight")
    net.op(net.op(x, tied, scope=("embed",)), tied, scope=("head",))
    place_with_readers(net.graph)
    assert tied.producer.scope == ("head",)


def test_stray_weights_and_constants_move_beside_their_first_reader():
    net = Net()
    stray, settled = net.weight("nowhere/kernel"), net.weight("second/kernel")
    constant = net.constant("one", Tensor("int64", (), (1,)))
    net.op(stray, settled, constant, scope=("first",))
    net.op(stray, settled, scope=("second", "inner"))
    place_with_readers(net.graph)
    paths = [value.producer.path for value in (stray, settled, constant)]
    assert paths == ["first/kernel", "second/kernel", "first/one"]
    assert stray.producer.original_name == "nowhere/kernel"
