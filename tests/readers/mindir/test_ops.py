import pytest

from exporter.ir import GraphBuilder
from exporter.ir.work import evaluate_formula
from exporter.readers.mindir.ops import TABLE

IMAGE, FILTER, RESULT = (2, 3, 8, 8), (5, 3, 3, 3), (2, 5, 6, 6)
FORWARD = 2 * 5 * 6 * 6 * 3 * 3 * 3
QUERIES, KEYS, STATISTICS = (2, 4, 5, 16), (2, 4, 7, 16), (2, 4, 5, 8)


@pytest.mark.parametrize(
    ("op", "operands", "outputs", "attrs", "expected"),
    [
        ("Conv2DBackpropFilter", [RESULT, IMAGE], [FILTER], {}, FORWARD),
        ("Conv3DBackpropFilter", [(*IMAGE, 1), (*RESULT, 1)], [(*FILTER, 1)], {}, FORWARD),
        ("Conv3DBackpropInput", [(*FILTER, 1), (*RESULT, 1)], [(*IMAGE, 1)], {}, FORWARD),
        (
            "FlashAttentionScore",
            [QUERIES, KEYS, KEYS],
            [STATISTICS, STATISTICS, (1,), QUERIES],
            {"input_layout": 1},
            2 * (2 * 4 * 5 * 7 * 16),
        ),
        (
            "PromptFlashAttention",
            [(2, 5, 64), (2, 7, 64), (2, 7, 64)],
            [(2, 5, 64)],
            {"input_layout": "BSH"},
            2 * (2 * 5 * 7 * 64),
        ),
    ],
)
def test_products(op, operands, outputs, attrs, expected):
    builder = GraphBuilder()
    inputs = [builder.input("x", "float32", shape) for shape in operands]
    node = builder.node(op, inputs=inputs, attrs=attrs)
    for shape in outputs:
        node.add_output("float32", shape)
    TABLE.add_work(builder.graph)
    assert evaluate_formula(node.work.macs, operands, outputs) == expected
