"""Small ncnn networks, written without ncnn."""


def layer(type, name, bottoms, settings="", tops=None):
    bottoms, tops = bottoms.split(), (name if tops is None else tops).split()
    return [type, name, len(bottoms), len(tops), *bottoms, *tops, *settings.split()]


def source(name, *shape):
    keys = {1: [0], 2: [1, 0], 3: [2, 1, 0], 4: [2, 11, 1, 0]}[len(shape)]
    return layer("Input", name, "", " ".join(map("{}={}".format, keys, shape)))


def as_text(layers):
    lines = [[7767517], [len(layers), sum(each[3] for each in layers)], *layers]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines).encode()


def single(type, settings, inputs, outputs=1):
    """Return a network of one layer, `it`."""
    sources = [source(f"x{at}", *shape) for at, shape in enumerate(inputs)]
    bottoms, tops = " ".join(each[1] for each in sources), [f"y{at}" for at in range(outputs)]
    return as_text([*sources, layer(type, "it", bottoms, settings, " ".join(tops))])


ONE_NETWORK = [
    source("x", 3, 8, 8),
    layer("Convolution", "conv", "x", "0=4 1=3 5=1 6=108"),
    layer("ReLU", "relu", "conv"),
    layer("Pooling", "pool", "relu", "0=0 1=2 2=2"),
    layer("InnerProduct", "dense", "pool", "0=5 1=1 2=180"),
]

BRANCHES = [
    source("x", 4, 6, 6),
    layer("Split", "splitncnn_0", "x", tops="a b"),
    layer("ConvolutionDepthWise", "block/größe", "a", "0=4 1=3 4=-233 6=36 7=4 8=101 9=1"),
    layer("Convolution", "block/mix", "block/größe", "0=4 1=1 5=1 6=16 8=2"),
    layer("BinaryOp", "block/sum", "block/mix b", "0=0"),
    layer("Crop", "crop", "block/sum", "-23309=1,1 -23310=1,-1 -23311=1,2"),
    layer("Reshape", "rows", "crop", '6="0w,*(0c,0h)"'),
    layer("MultiHeadAttention", "attention", "rows", "0=4 1=2 2=16"),
    layer("Gemm", "gemm", "attention", "3=1 5=1 6=1 8=3 9=4 10=4"),
    layer("LSTM", "lstm", "gemm", "0=2 1=48 2=2"),
    layer("Slice", "halves", "lstm", "-23300=2,-233,-233 1=1", "left right"),
]

_IMAGE, _MAP = "#0=(1,3,8,8)f32", "#1=(1,4,6,6)f32"
_CONV = "bias=True kernel_size=(3,3) padding_mode=zeros @bias=(4)f32 @weight=(4,3,3,3)f32"
PNNX = [
    layer("pnnx.Input", "pnnx_input_0", "", _IMAGE, "0"),
    layer("nn.Conv2d", "stem.0", "0", f"{_CONV} {_IMAGE} {_MAP}", "1"),
    layer("F.relu", "F.relu_0", "1", f"$input=1 {_MAP} #2=(1,4,6,6)f32", "2"),
    layer("pnnx.Output", "pnnx_output_0", "2", tops=""),
]
