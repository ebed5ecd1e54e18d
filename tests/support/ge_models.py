"""Small Huawei GE models, in each of its kinds of file."""

import struct

from google.protobuf import text_format

from exporter.readers.toolkit.schemas import message_class

Model = message_class("exporter.readers.ge", "tbexport.ge.Model")

FLOAT, INT32, BOOL = 1, 7, 11


def attrs(**values):
    def attr(value):
        if isinstance(value, dict):
            return value
        if isinstance(value, list):
            if value and isinstance(value[0], str):
                return {"list": {"s": [each.encode() for each in value]}}
            return {"list": {"i": value}}
        return {"s": value.encode()} if isinstance(value, str) else {"i": value}

    return [{"key": key, "value": attr(value)} for key, value in values.items()]


def desc(*dims, dtype=FLOAT, layout="ND", **own):
    return {"dtype": dtype, "shape": {"dim": dims}, "layout": layout, "attr": attrs(**own)}


def op(name, type, inputs=(), outputs=(), subgraphs=(), input_descs=(), **own):
    return {
        "name": name,
        "type": type,
        "input": inputs,
        "output_desc": outputs,
        "input_desc": input_descs,
        "subgraph_name": subgraphs,
        "attr": attrs(**own),
    }


def model(main, **subgraphs):
    graphs = {"main": main, **subgraphs}
    return Model(graph=[{"name": name, "op": ops} for name, ops in graphs.items()])


def convolution():
    weights = desc(8, 3, 3, 3, layout="NCHW")
    axis = {"t": {"desc": desc(2, dtype=INT32), "data": struct.pack("<2i", 2, 3)}}
    return model(
        [
            op("image", "Data", [""], [desc(1, 3, 8, 8, layout="NCHW")]),
            op(
                "const_1",
                "Const",
                [],
                [weights],
                value={"t": {"desc": weights, "data": b"\1" * 864}},
            ),
            op(
                "block/conv",
                "Conv2D",
                ["image:0", "const_1:0", ""],
                [desc(1, 1, 6, 6, 16, layout="NC1HWC0", origin_shape=[1, 8, 6, 6])],
                strides=[1, 1, 1, 1],
                tvm_magic="ELF",
                _input_name_key=["bias", "filter", "x"],
                _input_name_value=[2, 1, 0],
                _output_name_key=["y"],
                _output_name_value=[0],
            ),
            op("trans_1", "TransData", ["block/conv:0"], [desc(1, 8, 6, 6, layout="NCHW")]),
            op("axes", "Const", [], [desc(2, dtype=INT32)], value=axis),
            op("block/mean", "ReduceMean", ["trans_1:0", "axes:0", "image:-1"], [desc(1, 8)]),
            op("out", "NetOutput", ["block/mean:0"]),
        ]
    )


def argument(name, index):
    return op(name, "Data", [], [desc(4)], _parent_node_index=index)


def results(*pairs):
    descs = [desc(4, _parent_node_index=port) for _, port in pairs]
    return op("out", "NetOutput", [source for source, _ in pairs], input_descs=descs)


def loop():
    main = [
        op("a", "Data", [], [desc(4)]),
        op("b", "Data", [], [desc(4)]),
        op("loop", "While", ["a:0", "b:0"], [desc(4), desc(4)], ["test", "step"]),
    ]
    test = [argument("p", 0), op("any", "Any", ["p:0"], [desc(dtype=BOOL)]), results(("any:0", 0))]
    step = [
        argument("q", 1),
        argument("p", 0),
        op("add", "Add", ["p:0", "q:0"], [desc(4)]),
        results(("q:0", 1), ("add:0", 0)),
    ]
    return model(main, test=test, step=step)


def as_text(message):
    text = text_format.MessageToString(message)
    for code, name in ((FLOAT, "DT_FLOAT"), (INT32, "DT_INT32"), (BOOL, "DT_BOOL")):
        text = text.replace(f"dtype: {code}\n", f"dtype: {name}\n")
    return text


def as_om(message, wide=False, encrypted=False):
    """Put the weights' partition first, as real files may."""
    graph, weights = message.SerializeToString(), b"\0" * 100
    header = bytearray(b"IMOD".ljust(256, b"\0"))
    header[80] = encrypted
    count, entry = ("<I4x", "<I4xQQ") if wide else ("<I", "<III")
    entries = struct.pack(entry, 1, 0, 100) + struct.pack(entry, 0, 100, len(graph))
    return bytes(header) + struct.pack(count, 2) + entries + weights + graph


ONNX_DUMP = """ir_version: 6
producer_name: "GE"
graph {
  node {
    output: "w:0"
    name: "w"
    op_type: "ge:Const"
    attribute { name: "output_desc_dtype:0" s: "DT_INT32" type: STRING }
    attribute { name: "output_desc_shape:0" ints: 1 type: INTS }
    attribute { name: "value_desc_dtype" s: "DT_INT32" type: STRING }
    attribute { name: "value_desc_shape" ints: 1 type: INTS }
    attribute {
      name: "value_data"
      s: "\\007\\000\\000\\000"
      type: STRING
    }
  }
  node {
    input: "w:0"
    name: "cast"
    op_type: "ge:Cast"
    attribute { name: "dst_type" type: INT }
    attribute { name: "output_desc_dtype:0" s: "DT_FLOAT" type: STRING }
    attribute { name: "output_desc_shape:0" ints: 1 type: INTS }
    attribute { name: "output_desc_layout:0" s: "ND" type: STRING }
  }
  name: "main"
}
"""


def files():
    """Return the bytes of one small file of each kind, by its usual name."""
    return {
        "model.air": convolution().SerializeToString(),
        "narrow.om": as_om(convolution()),
        "wide.om": as_om(convolution(), wide=True),
        "ge_proto_1.txt": as_text(convolution()).encode(),
        "ge_onnx_1.pbtxt": ONNX_DUMP.encode(),
    }
