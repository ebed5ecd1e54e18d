"""Every rule of every table, on nodes that are nothing like its op."""

import inspect
import pkgutil
import re
import sys

import pytest

from exporter import ops
from exporter.errors import UnknownShapeWarning
from exporter.ir import GraphBuilder, Tensor
from exporter.readers import toolkit
from tests.support.needs import ROOT, require
from tests.support.sweeps import draws

require("onnx")

TABLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "exporter/readers").rglob("*.py"))
    if "jax" not in path.parts  # Its nodes come from JAX itself, and never from a file.
    and re.search(r"^TABLE\b.* = (ops\.)?OpTable\(", path.read_text("utf-8"), re.MULTILINE)
]
NUMBERS = (0, 1, 1, 1, 2, 2, 3, 4, -1, -1, -2, -233, 2**62)
DTYPES = ("float32", "float32", "int64", "int64", "bool", "uint8", None)


class Attributes(dict):
    """Makes up each attribute when a rule first asks for it."""

    def __init__(self, draw, words):
        self.draw, self.words, self.absent = draw, words, set()

    def __contains__(self, name):
        if not super().__contains__(name) and name not in self.absent:
            draw = self.draw
            numbers = tuple(draw.choices(NUMBERS, k=draw(0, 4)))
            odd = draw.pick(draw.choice(self.words), 0.5, float("inf"), None, (numbers, numbers))
            if draw(0, 3):
                self[name] = draw.pick(draw.choice(NUMBERS), draw(0, 2), numbers, odd)
            else:
                self.absent.add(name)
        return super().__contains__(name)

    def __getitem__(self, name):
        self.__contains__(name)
        return super().__getitem__(name)

    def get(self, name, default=None):
        return self[name] if name in self else default  # noqa: SIM401


class Ports(tuple):
    """Notes the names that a rule looks for, so that later nodes can have them."""

    def __contains__(self, name):
        self.asked[name] = None
        return super().__contains__(name)


def odd_operand(builder, draw, rank):
    rank = draw.pick(rank, rank, 1, draw(0, 4))
    shape = tuple(draw.pick(0, 1, 1, 2, 2, 2, 3, 4, "n", None) for _ in range(rank))
    if draw.flag():
        return builder.input("x", draw.choice(DTYPES), shape if draw(0, 9) else None)
    numbers = draw.choices(NUMBERS, k=draw(0, 4))
    if draw(0, 3) == 0:
        return builder.constant("c", Tensor("float32", (2,), (draw.pick(0.0, 1e38), float("inf"))))
    shape = () if len(numbers) == 1 and draw.flag() else (len(numbers),)
    return builder.constant("c", Tensor("int64", shape, tuple(numbers)))


def apply_to_odd_node(table, name, entry, draw, words, asked):
    builder, rank = GraphBuilder(), draw(0, 4)
    inputs = [odd_operand(builder, draw, rank) if draw(0, 15) else None for _ in range(draw(0, 5))]
    node = builder.node(name.rpartition(":")[2], inputs=inputs)
    node.attrs = Attributes(draw, words)
    node.input_names = Ports(draw.choice([*asked, "input"]) for _ in inputs)
    node.input_names.asked = asked
    for _ in range(draw.pick(0, 1, 1, 1, 2, 3)):
        node.add_output()
    alone = ops.OpTable({name: entry}, lambda _: name)
    ops.infer_types(builder.graph, alone)
    alone.add_work(builder.graph)
    alone.why_unknown(node)


def entries_and_words(module):
    table = pkgutil.resolve_name(f"{module}:TABLE")
    package = module.rpartition(".")[0]
    sources = (inspect.getsource(x) for name, x in sys.modules.items() if name.startswith(package))
    words = sorted({word for each in sources for word in re.findall(r'"(\w{1,16})"', each)})
    return table, {entry: name for name, entry in table.entries.items()}, words


@pytest.mark.parametrize("module", TABLES)
def test_no_node_makes_a_rule_fail_unexpectedly(module):
    table, entries, words = entries_and_words(module)
    for entry, name in entries.items():
        asked = {}
        for draw in draws(name, 10):
            apply_to_odd_node(table, name, entry, draw, words, asked)


def shapes_by(kind):
    builder = GraphBuilder()
    builder.node("Own", inputs=[builder.input("x", "float32", (2, 3))]).add_output()
    caught = []
    table = ops.OpTable({"Own": kind} if kind else {})
    toolkit.infer_shapes(builder.graph, table, toolkit.Request(warn=caught.append))
    (warning,) = caught
    assert isinstance(warning, UnknownShapeWarning)
    return str(warning)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (None, "We do not know the op 'Own'"),
        (ops.Other(), "We have no rule for the shapes of 'Own'"),
        (ops.Reshape(ops.attr("shpae")), "does not fit (it has no attribute 'shpae')"),
        (ops.Other(shapes=lambda op: [(op.shape(0)[2],)]), "does not fit ([2, 3] has no entry 2)"),
    ],
)
def test_a_warning_says_why_a_shape_is_unknown(kind, reason):
    assert reason in shapes_by(kind)


def test_a_fault_in_a_rule_is_not_hidden():
    with pytest.raises(KeyError):
        shapes_by(ops.Other(shapes=lambda _: {}["typo"]))
