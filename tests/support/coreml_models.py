"""Small Core ML models."""

from google.protobuf.json_format import ParseDict

from exporter.readers.toolkit.schemas import message_class

Model = message_class("exporter.readers.coreml", "tbexport.coreml.Model")


def ends(shape):
    inputs = [{"name": "x", "type": {"array": {"shape": shape, "dtype": 65568}}}]
    return {"version": 6, "description": {"inputs": inputs, "outputs": [{"name": "y"}]}}


def network():
    """A 3x3 convolution to 4 channels in half precision, and a dense layer of 4-bit weights."""
    convolution = {"outputChannels": 4, "kernelChannels": 2, "weights": {"half": bytes(144)}}
    packed = {"unsigned": bytes(144 * 30 // 2), "quantization": {"bits": 4, "linear": {}}}
    dense = {"inputChannels": 144, "outputChannels": 30, "weights": packed}
    layers = [
        {"name": "stem/conv", "inputs": ["x"], "outputs": ["a"], "convolution": convolution},
        {"name": "stem/relu", "inputs": ["a"], "outputs": ["b"], "activation": {"ReLU": {}}},
        {"name": "head", "inputs": ["b"], "outputs": ["y"], "innerProduct": dense},
    ]
    return Model(**ends([2, 8, 8]), neuralNetwork={"layers": layers})


def typed(*shape, dtype=11):
    sizes = [{"open": {}} if size is None else {"constant": {"size": size}} for size in shape]
    return {"tensor": {"dtype": dtype, "rank": len(shape), "dimensions": sizes}}


def program(name="fc_weight"):
    """A dense layer on any number of rows. Its 6x4 weight is 12 bytes of indices into a palette."""
    stored = {"indices": {"type": typed(12, dtype=31)}, "lut": {"type": typed(16)}}
    weight = {"name": name, "type": typed(6, 4)}
    operands = {"weight": {"items": [{"name": name}]}, "x": {"items": [{"name": "x"}]}}
    operations = [
        {"type": "constexpr_lut_to_dense", "attributes": stored, "outputs": [weight]},
        {"type": "linear", "inputs": operands, "outputs": [{"name": "y", "type": typed(None, 6)}]},
    ]
    main = {
        "inputs": [{"name": "x", "type": typed(None, 4)}],
        "opset": "CoreML6",
        "blocks": {"CoreML6": {"outputs": ["y"], "operations": operations}},
    }
    # The constructors of protobuf 4 take no dict for a map's value.
    return ParseDict({**ends([1, 4]), "mlProgram": {"functions": {"main": main}}}, Model())


def one_network():
    def weights(count, filters):
        stored = {"weights": {"single": [0] * count}, "bias": {"single": [0] * filters}}
        return {"outputChannels": filters, **stored}

    kinds = {
        "conv": {"convolution": {"kernelChannels": 3, **weights(108, 4)}},
        "relu": {"activation": {"ReLU": {}}},
        "pool": {"pooling": {"kernelSize": [2, 2], "stride": [2, 2]}},
        "y": {"innerProduct": {"inputChannels": 36, **weights(180, 5)}},
    }
    layers = [
        {"name": name, "inputs": [source], "outputs": [name], **kinds[name]}
        for source, name in zip(["x", *kinds], kinds, strict=False)
    ]
    return Model(**ends([3, 8, 8]), neuralNetwork={"layers": layers})
