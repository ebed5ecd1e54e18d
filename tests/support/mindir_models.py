"""Small MindIR models, written through our own schema. Every tensor is float32 2x4."""

import re

from exporter.readers.toolkit.schemas import message_class

Model = message_class("exporter.readers.mindir", "tbexport.mindir.Model")

_TENSOR = {"dims": [2, 4], "dtype": 1}
_SHAPE = {"type": 19, "tensors": [_TENSOR]}

LOOP = """
main(x, n):
    r = head(x, n, fc.weight)
head(hx, hn, hw):
    c = Less(hx, hn)
    more = Partial(body, hx, hn, hw)
    stop = Partial(after, hx)
    choice = Switch(c, more, stop)
    hr = choice()
body(bx, bn, bw):
    w = Load(bw, U)
    y = Mul(bx, w) @fc
    br = head(y, bn, bw)
after(ax):
    z = Tanh(ax)
"""


def calls(depth, twice):
    lines = []
    for n in range(depth):
        second = f"f{n + 1}" if twice else "Tanh"
        lines += (f"f{n}(x{n}):", f"a{n} = f{n + 1}(x{n})", f"b{n} = {second}(a{n})")
        lines.append(f"c{n} = Neg(b{n})")
    return "\n".join([*lines, f"f{depth}(last):"])


def save(path, text, weights=()):
    path.write_bytes(model_of(text, weights).SerializeToString())
    return path


def model_of(text, weights=()):
    """Parse functions, the main one first. Each is `name(a, b):` and then `c = Op(a, b) @cell`.

    A function returns its last name. An op in lower case is a call, `Split` has two results,
    and `U` and the digits are constants.
    """
    model = Model(ir_version="1.1", producer_name="MindSpore")
    model.graph.nodes.add(outputs=["U"], op_type="Constant").attributes.add(type=23)
    for digit in range(2):
        model.graph.nodes.add(outputs=[str(digit)], op_type="Constant").attributes.add(
            type=7, i=digit
        )
    for weight in weights:
        model.graph.parameters.add(name=weight, ref_key=weight, **_TENSOR)
    for line in text.strip().splitlines():
        head, _, cell = line.partition("@")
        name, *rest = re.findall(r"[\w.]+", head)
        if "=" not in head:
            graph = model.functions.add() if model.graph.name else model.graph
            graph.name = name
            for formal in rest:
                graph.inputs.add(name=formal, tensors=[_TENSOR])
            graph.outputs.add(name=rest[0])
            continue
        op, *inputs = rest
        domain = "/".join(["Default", *(f"{each}-Cell" for each in cell.split()), f"{op}-op0"])
        node = graph.nodes.add(outputs=[name], op_type=f"REF::{op}", inputs=inputs, domain=domain)
        shape = {"type": 20, "values": [_SHAPE] * 2} if op == "Split" else _SHAPE
        node.attributes.add(name="shape", **shape)
        if op[0].isupper():
            model.primitives.add(name=op, op_type=op)
        graph.outputs[0].name = name
    return model
