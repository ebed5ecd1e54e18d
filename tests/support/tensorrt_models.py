"""What TensorRT's inspector says of a small engine."""


def layer(name, type, inputs, outputs, **settings):
    def regions(channels):
        described = {"Format/Datatype": "Row major linear FP16 format"}
        return [{"Name": x, "Dimensions": [1, n, 8, 8], **described} for x, n in channels.items()]

    ends = {"Inputs": regions(inputs), "Outputs": regions(outputs)}
    return {"Name": name, "LayerType": type, **ends, "TacticValue": "0x1", **settings}


def convolution(name, inputs, outputs):
    (channels,), (filters,) = inputs.values(), outputs.values()
    weights = {"Type": "Half", "Count": channels * filters}
    settings = {"Kernel": [1, 1], "OutMaps": filters, "Groups": 1, "Weights": weights}
    return layer(name, "CaskConvolution", inputs, outputs, ParameterType="Convolution", **settings)


def engine():
    """Two convolutions each write a part of what a third reads."""
    layers = [
        convolution("/left/Conv + /left/Relu", {"x": 3}, {"joined": 2}),
        convolution("/right/Conv", {"x": 3}, {"joined": 4}),
        convolution("/head/Conv", {"joined": 6}, {"y": 5}),
    ]
    return {"Layers": layers, "Bindings": ["x", "y"]}


def one_network():
    def step(name, source, before, after, **settings):
        record = layer(name, "Cask", {source: 0}, {name: 0}, **settings)
        record["Inputs"][0]["Dimensions"], record["Outputs"][0]["Dimensions"] = before, after
        return record

    def weights(count, filters):
        return {
            "Weights": {"Type": "Half", "Count": count},
            "Bias": {"Type": "Half", "Count": filters},
        }

    window = {"ParameterType": "Convolution", "Kernel": [3, 3], "OutMaps": 4, "Groups": 1}
    dense = {"ParameterType": "FullyConnected", **weights(180, 5)}
    layers = [
        step("conv", "x", [1, 3, 8, 8], [1, 4, 6, 6], **window, **weights(108, 4)),
        step("pool", "conv", [1, 4, 6, 6], [1, 4, 3, 3], ParameterType="Pooling"),
        step("dense", "pool", [1, 4, 3, 3], [1, 5, 1, 1], **dense),
    ]
    return {"Layers": layers, "Bindings": ["x", "dense"]}
