"""Sweeps over PyTorch's own list of ops, and over the samples with which it tests them."""

import re
import subprocess
import sys
import warnings
from functools import cache, partial
from itertools import islice
from unittest import mock

import exporter
from exporter.ir import NodeKind
from exporter.ops import Op
from exporter.readers.aten.ops.products import PRODUCTS
from exporter.readers.aten.ops.signatures import op_names
from exporter.readers.aten.ops.table import TABLE, table_key
from tests.readers.pytorch.models import needs_torch
from tests.support.costs import figures, reasons
from tests.support.needs import require

torch = require("torch")
flop_counter = require("torch.utils.flop_counter")
pytestmark = needs_torch("2.13", "the ops that we list")

DECLARED = {name for names in PRODUCTS for name in names.split()}
SOUNDS_LIKE_A_PRODUCT = re.compile(
    r"mm($|_)|mv$|matmul|conv(?!ert)|attention|lstm|gru|rnn|linear|dot|einsum|fft|solve|svd|dist"
)
ONLY_SOUNDS_SO = re.compile(
    r"""upsample|pack|_plan_cache|freq|shift|resolve|reorder|flatten_weight|quantize_weight
    |thnn_(fused|differentiable)|is_distributed|^dist$|pairwise|_with_distance_loss|precision
    |_(dilation|groups|padding|stride|transpose)$""",
    re.VERBOSE,
)
BY_FORMULA = re.compile(
    r"cdist|affine_grid|cov|corrcoef|attention|matmul|einsum|tensordot|inner|linear|linalg.vecdot"
)
"""Where PyTorch pads its products, or makes some of them without an op that its counter sees."""


def test_the_shipped_list_is_current():
    # In a process of its own, because what other tests import may register ops.
    check = "from scripts.list_pytorch_ops import *; exit(SHIPPED.read_text() != listing())"
    is_stale = subprocess.run([sys.executable, "-c", check], check=False).returncode
    assert not is_stale, "Run python -m scripts.list_pytorch_ops."


def test_each_op_that_the_flop_counter_knows_is_declared():
    # Other tests and libraries register ops of their own.
    own = (x for x in flop_counter.flop_registry if str(x).rpartition(".")[0] in ("", "aten"))
    known = {table_key(getattr(each, "__name__", "")) for each in own}
    assert known - DECLARED <= {"flex_attention_backward"}


def test_each_op_that_sounds_like_a_product_is_declared():
    suspects = filter(SOUNDS_LIKE_A_PRODUCT.search, op_names() - DECLARED)
    assert not [name for name in suspects if not ONLY_SOUNDS_SO.search(name)]


@cache
def samples(each=2):
    """Return the graph of each sample's call, with the products that PyTorch counts in it."""
    require("expecttest")
    with torch.random.fork_rng():
        listed = require("torch.testing._internal.common_methods_invocations").op_db
    # The samples search the stack for a test of PyTorch's, which is slow beside many modules.
    with torch.random.fork_rng(), mock.patch("inspect.stack", return_value=[]):
        return [
            found
            for info in listed
            if torch.float32 in info.dtypes and "jiterator" not in info.name
            for sample in islice(info.sample_inputs("cpu", torch.float32), 0, 3 * each, 3)
            if (found := run(info, sample))
        ]


def run(info, sample):
    call = partial(info.op, sample.input, *sample.args, **sample.kwargs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with flop_counter.FlopCounterMode(display=False) as counter:
                call()
        except (RuntimeError, NotImplementedError):
            return None
        graph = exporter.read(lambda _: call(), torch.ones(1))
    return info.name, graph, counter.get_total_flops() // 2


def test_no_sampled_op_is_unknown_and_no_product_is_free():
    wrong = set()
    for name, graph, counted in samples():
        unknown = [n.op for n in graph.nodes if n.work and "computes" in (n.work.uncounted or "")]
        if unknown or counted:
            found = figures(graph)
            agrees = found["macs"] if BY_FORMULA.search(name) else found["macs"] == counted
            if unknown or not (agrees or reasons(found)):
                wrong.add((name, *unknown, found["macs"], counted))
    assert not wrong


def test_each_shape_and_dtype_that_a_rule_states_is_right():
    wrong, checked = set(), set()
    for _, graph, _ in samples():
        for node in graph.nodes:
            if node.kind is not NodeKind.OP:
                continue
            inferred = TABLE.kind_of(node).infer(Op(node, TABLE))
            for value, found in zip(node.outputs, inferred, strict=True):
                shape = value.shape if found.shape is None else found.shape
                fits = len(shape) == len(value.shape) and all(
                    ours in (None, real) for ours, real in zip(shape, value.shape, strict=True)
                )
                if not fits or found.dtype not in (None, value.dtype):
                    wrong.add(f"{node.op} {node.attrs} {node.inputs}: {found}, not {value}")
                if found.shape is not None:
                    checked.add(node.op)
    assert not wrong, "\n".join(sorted(wrong))
    assert len(checked) > 250
