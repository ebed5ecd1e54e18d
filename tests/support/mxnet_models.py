"""Small MXNet symbols, written without MXNet."""


def symbol(*steps, heads=None, settings_key="attrs"):
    """A step is an op, a name, operands and settings. An unknown operand becomes a variable."""
    nodes, places = [], {}

    def port(operand):
        name, _, output = operand.partition(":")
        if name not in places:
            places[name] = len(nodes)
            nodes.append({"op": "null", "name": name, "inputs": []})
        return [places[name], int(output or 0), *[0] * (settings_key == "attrs")]

    for op, name, operands, settings, *subgraphs in steps:
        node = {"op": op, "name": name, "inputs": [port(each) for each in operands.split()]}
        node[settings_key] = {key: str(value) for key, value in settings.items()}
        places[name] = len(nodes)
        nodes.append(node | ({"subgraphs": subgraphs} if subgraphs else {}))
    ends = [port(each) for each in (heads or steps[-1][1]).split()]
    variables = [at for at, node in enumerate(nodes) if node["op"] == "null"]
    return {"nodes": nodes, "arg_nodes": variables, "heads": ends}


def sized(document, **shapes):
    for node in document["nodes"]:
        if node["name"] in shapes:
            node["attrs"] = {"__shape__": str(shapes[node["name"]])}
    return document


def one_network():
    return symbol(
        ("Convolution", "conv", "data conv_weight conv_bias", {"kernel": (3, 3), "num_filter": 4}),
        ("Activation", "relu", "conv", {"act_type": "relu"}),
        ("Pooling", "pool", "relu", {"kernel": (2, 2), "stride": (2, 2), "pool_type": "max"}),
        ("FullyConnected", "dense", "pool dense_weight dense_bias", {"num_hidden": 5}),
    )


def gluon():
    """Has Gluon's names, a weight with a deferred size, and a loop over the first axis."""
    step = symbol(
        ("FullyConnected", "cell", "row cell_weight", {"num_hidden": 3, "no_bias": True}),
        ("elemwise_add", "sum", "cell state", {}),
        heads="cell sum",
    )
    places = {"in_data_locs": [0], "in_state_locs": [2], "remain_locs": [1]}
    loop = {"num_args": 4, "num_outputs": 2, "num_out_data": 1, **places}
    document = symbol(
        (
            "FullyConnected",
            "net0_dense0_fwd",
            "data net0_dense0_weight",
            {"num_hidden": 6, "no_bias": True},
        ),
        ("BatchNorm", "net0_größe0_fwd", "net0_dense0_fwd g b m v", {"eps": 1e-5}),
        ("Reshape", "net0_reshape0", "net0_größe0_fwd", {"shape": (0, -4, 2, -1)}),
        ("_zeros", "start", "", {"shape": (2, 3)}),
        ("_foreach", "loop", "net0_reshape0 start cell_weight", loop, step),
        heads="loop loop:1",
    )
    return sized(document, data=(5, 4), net0_dense0_weight=(6, 0), cell_weight=(3, 3))


def old():
    """As MXNet 0.7 saved it: with no statistics for a batch norm, and with a label."""
    return symbol(
        (
            "Convolution",
            "c",
            "data c_weight",
            {"kernel": "(3,3)", "num_filter": 2, "no_bias": True},
        ),
        ("BatchNorm", "bn", "c bn_gamma bn_beta", {}),
        ("Flatten", "flat", "bn", {}),
        ("SoftmaxOutput", "softmax", "flat softmax_label", {}),
        settings_key="param",
    )
