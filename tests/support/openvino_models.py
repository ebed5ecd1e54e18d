"""Small models in OpenVINO's IR. An element is a list of its tag, attributes and children."""

from xml.sax.saxutils import quoteattr


def as_xml(element):
    def text(item):
        if not isinstance(item, list):
            return str(item)
        tag, attrs, *children = item
        quoted = "".join(f" {key}={quoteattr(str(value))}" for key, value in attrs.items())
        return f"<{tag}{quoted}>\n{''.join(map(text, children))}</{tag}>\n"

    return f'<?xml version="1.0"?>\n{text(element)}'.encode(errors="backslashreplace")


class Net:
    def __init__(self):
        self.layers, self.edges = [], []

    def __call__(self, type, name, inputs=(), shape=None, *children, precision="FP32", **data):
        key, port = len(self.layers), len(inputs)
        for at, (layer, source) in enumerate(inputs):
            ends = {"from-layer": layer, "from-port": source, "to-layer": key, "to-port": at}
            self.edges.append(["edge", ends])
        sizes = [["dim", {}, size] for size in shape or ()]
        output = [["port", {"id": port, "precision": precision}, *sizes]] * (shape is not None)
        ports = [
            ["input", {}, *(["port", {"id": at}] for at in range(port))],
            ["output", {}, *output],
        ]
        head = {"id": key, "name": name, "type": type, "version": "opset1"}
        self.layers.append(["layer", head, ["data", data], *ports, *children])
        return key, port

    def element(self, tag="net"):
        parts = ["layers", {}, *self.layers], ["edges", {}, *self.edges]
        return [tag, {"name": "net", "version": 11}, *parts]


def loop(batch=1, steps=5, **slicing):
    """Five steps of a 4x4 product, whose weight has four bits, a zero point and a scale."""
    body, net = Net(), Net()
    x = body("Parameter", "step", (), (batch, 1, 4))
    weight, zero = (
        body("Convert", "convert", [body("Const", name, (), shape, precision="U4")], shape)
        for name, shape in [("self.cell.weight", (4, 4)), ("zero", (4, 1))]
    )
    weight = body("Subtract", "shift", [weight, zero], (4, 4))
    weight = body("Multiply", "scaled", [weight, body("Const", "scale", (), (4, 1))], (4, 4))
    y = body("MatMul", "__module.cell/aten::linear/MatMul", [x, weight], (batch, 1, 4))
    result, _ = body("Result", "y", [y])
    links = [
        ["input", {"external_port_id": 0, "internal_layer_id": 0, "axis": 1, **slicing}],
        ["output", {"external_port_id": 1, "internal_layer_id": result, "axis": 1, **slicing}],
    ]
    x = net("Parameter", "x", (), (batch, steps, 4))
    y = net(
        "TensorIterator",
        "steps",
        [x],
        (batch, steps, 4),
        ["port_map", {}, *links],
        body.element("body"),
    )
    net("Result", "y", [y])
    return net.element()


def one_network():
    net, image = Net(), (1, 4, 6, 6)
    x = net("Parameter", "x", (), (1, 3, 8, 8))
    x = net("Convolution", "conv", [x, net("Const", "kernel", (), (4, 3, 3, 3))], image)
    x = net("Add", "shifted", [x, net("Const", "shift", (), (1, 4, 1, 1))], image)
    x = net("MaxPool", "pool", [net("ReLU", "relu", [x], image)], (1, 4, 3, 3))
    x = net("Reshape", "flat", [x, net("Const", "target", (), (2,), precision="I64")], (1, 36))
    x = net("MatMul", "dense", [x, net("Const", "matrix", (), (36, 5))], (1, 5))
    net("Result", "y", [net("Add", "biased", [x, net("Const", "bias", (), (1, 5))], (1, 5))])
    return net.element()
