"""The edges and scopes of dynamic layers follow what running them does."""

import graphlib
from collections import defaultdict

import pytest

import exporter
from exporter.passes.inline import inline
from tests.support.graphs import ancestors, at, only, read
from tests.support.needs import require

paddle = require("paddle")
nn = paddle.nn


def method(x, b):
    y = x * 2
    y.add_(b)
    return y.exp()


def alias(x, b):
    y = x * 2
    same = [y]
    paddle.subtract_(y, b).tanh_()
    return same[0]


def read_before(x, b):
    y = x * 2
    z = y.exp()
    y.add_(b)
    return z


def branch(x, b):
    y = x * 2
    if x.mean() > 0:
        y.add_(b)
    return y.exp()


def loop(x, b):
    y, count = x * 2, x.sum()
    while count < 4:
        y.add_(b)
        count = count + 1
    return y.exp()


def second_argument(x, b):
    y = x * 2
    paddle.where_(x < 0, y, b)
    return y.exp()


def reshaped(x, b):
    y = x + b
    y.unsqueeze_(0)
    return y.exp()


@pytest.mark.parametrize(
    "function", [method, alias, read_before, branch, loop, second_argument, reshaped]
)
def test_in_place_calls_reach_later_readers(function):
    x = paddle.ones([2])
    first, second = function(x, x * 0), function(x, x * 1)
    flat = inline(read(function, (x, x * 1)))
    output = only(flat.outputs)
    assert (at(flat, "b") in ancestors(output)) == (first.tolist() != second.tolist())
    assert output.inputs[0].shape == tuple(first.shape)


class Blocks(nn.Layer):
    def __init__(self):
        super().__init__()
        self.act = nn.ReLU()
        self.blocks = nn.LayerList([nn.Linear(2, 2) for _ in range(3)])


class Residual(Blocks):
    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return x


class Activated(Blocks):
    def forward(self, x):
        for block in self.blocks:
            x = self.act(block(x))
        return x


class Again(nn.Layer):
    def __init__(self):
        super().__init__()
        self.f = nn.Linear(2, 2)

    def forward(self, x):
        if x.mean() > 0:
            x = self.f(x)
        return self.f(x.exp())


class Optional(Blocks):
    def forward(self, x):
        if x.mean() > 0:
            x = self.blocks[0](x)
        return self.blocks[1](x)


@pytest.mark.parametrize("layer", [Residual, Activated, Again, Optional])
def test_the_top_level_has_no_cycle(layer):
    reads = defaultdict(set)
    for node in exporter.to_graph_def(layer(), paddle.ones([2])).node:
        own = node.name.split("/")[0]
        reads[own] |= {name.split(":")[0].split("/")[0] for name in node.input} - {own}
    assert list(graphlib.TopologicalSorter(reads).static_order())[-1] == "output"


def test_weights_keep_the_name_of_their_first_call():
    assert at(read(Again(), paddle.ones([2])), "f/weight").outputs[0].shape == (2, 2)
