"""Small PaddlePaddle programs, built without Paddle."""

import json

from exporter.readers.toolkit.schemas import message_class

Program = message_class("exporter.readers.paddle", "tbexport.paddle.Program")


def variable(name, *dims, **flags):
    tensor = {"dtype": 5, "dims": dims}
    return {"name": name, "type": {"kind": 7, "dense": {"tensor": tensor}}, **flags}


def op(type, inputs, outputs, **attrs):
    def slots(named):
        return [{"name": slot, "variables": named[slot].split()} for slot in sorted(named)]

    def attr(name, value):
        if name == "sub_block":
            return {"name": name, "type": 8, "block": value}
        if isinstance(value, str):
            return {"name": name, "type": 2, "text": value.encode()}
        return {"name": name, "type": 0, "int32": value}

    attrs = [attr(*each) for each in attrs.items()]
    return {"type": type, "inputs": slots(inputs), "outputs": slots(outputs), "attrs": attrs}


def block(ops, variables=(), **links):
    return {"ops": ops, "variables": variables, **links}


def program(main, *inner, version=2_006_002):
    blocks = [{"index": 0, "parent": -1, **main}]
    blocks += ({"index": index, "parent": 0, **each} for index, each in enumerate(inner, 1))
    return Program(blocks=blocks, version={"number": version}).SerializeToString()


def legacy_loop():
    """Multiplies `x` by a weight while `go`."""
    main = [
        op("feed", {"X": "feed"}, {"Out": "x"}, col=0),
        op("any", {"X": "x"}, {"Out": "go"}),
        op("while", {"Condition": "go", "X": "x fc_0.w_0"}, {"Out": "x go"}, sub_block=1),
        op("fetch", {"X": "x"}, {"Out": "fetch"}, col=0),
    ]
    body = [
        op("mul", {"X": "x", "Y": "fc_0.w_0"}, {"Out": "product"}),
        op("assign", {"X": "product"}, {"Out": "x"}),
        op("all", {"X": "x"}, {"Out": "go"}),
    ]
    variables = [variable("x", -1, 4), variable("go"), variable("fc_0.w_0", 4, 4, persistable=True)]
    return program(block(main, variables), block(body, [variable("product", -1, 4)]))


def dense(*dims):
    return {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, list(dims), "NCHW", [], 0]}


def pir_op(type, operands, results, blocks=(), **attrs):
    return {
        "#": type,
        "I": [{"%": id} for id in operands],
        "O": [{"%": id, "TT": kind} for id, kind in results.items()],
        "A": [{"N": key, "AT": {"#": "0.a_str", "D": value}} for key, value in attrs.items()],
        "regions": [{"blocks": [{"args": [], "ops": ops}]} for ops in blocks],
    }


def pir_program(ops):
    program = {"regions": [{"blocks": [{"args": [], "ops": ops}]}]}
    return json.dumps({"base_code": {"magic": "pir", "version": 4}, "program": program}, indent=1)


def pir_branches():
    """Splits `x`, and returns one half or the other times a weight."""
    weight = {"#": "p", "A": [0, 1, 1, "fc_0.w_0"], "OA": [1, 0, 1]}
    halves = {"#": "0.t_vec", "D": [dense(-1, 2), dense(-1, 2)]}
    branches = [
        [pir_op("2.yield", [4], {})],
        [pir_op("1.matmul", [5, 1], {8: dense(-1, 2)}), pir_op("2.yield", [8], {})],
    ]
    return pir_program(
        [
            {**weight, "O": {"%": 1, "TT": dense(2, 2)}},
            pir_op("1.data", [], {2: dense(-1, 4)}, name="x"),
            pir_op("1.split", [2, 0], {3: halves}, struct_name="/Net/Split/"),
            pir_op("0.split", [3], {4: dense(-1, 2), 5: dense(-1, 2)}),
            pir_op("1.any", [2], {6: dense()}),
            pir_op("1.if", [6], {7: dense(-1, 2)}, branches),
            pir_op("1.fetch", [7], {9: dense(-1, 2)}, name="y"),
        ]
    )


def files():
    """Return the bytes of one small file of each kind, by its usual name."""
    return {"model.pdmodel": legacy_loop(), "model.json": pir_branches().encode()}
