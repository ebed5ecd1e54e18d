"""A small program of `torch.export`, written without PyTorch."""

import json

_BATCH = {"as_expr": {"expr_str": "Mul(Integer(2), Symbol('s0', integer=True))"}}
_LEAF = {"type": None, "context": None, "children_spec": []}


def _tensor(name):
    return {"as_tensor": {"name": name}}


def _type(*sizes):
    return {
        "dtype": 7,
        "sizes": [{"as_int": size} if isinstance(size, int) else size for size in sizes],
        "strides": [{"as_int": 4}, {"as_int": 1}][2 - len(sizes) :],
        "storage_offset": {"as_int": 0},
        "requires_grad": True,
    }


def _node(target, result, **arguments):
    return {
        "target": f"torch.ops.{target}",
        "inputs": [{"name": key, "arg": each} for key, each in arguments.items()],
        "outputs": [_tensor(result)],
        "metadata": {
            "nn_module_stack": "L__self__,,net.Net;L__self__fc,fc,torch.nn.Linear",
            "stack_trace": 'File "net.py", line 3, in forward',
        },
    }


def _graph(inputs, nodes, **types):
    results = nodes[-1]["outputs"]
    ends = {"inputs": list(map(_tensor, inputs)), "outputs": list(results)}
    return {**ends, "nodes": nodes, "tensor_values": types}


def _branch(op):
    graph = _graph("a", [_node(f"aten.{op}.default", "b", self=_tensor("a"))], a=_type(_BATCH, 4))
    return {"as_graph": {"name": op, "graph": graph}}


def _tuple(*children):
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}


def program():
    """Applies a weight, writes through a view of a buffer, and takes one of two branches."""
    x, w, s, h, v = map(_tensor, "xwshv")
    branches = {"true_fn": _branch("sin"), "false_fn": _branch("cos")}
    nodes = [
        _node("aten.linear.default", "h", input=x, weight=w, bias={"as_none": True}),
        _node("aten.select.int", "v", self=s, dim={"as_int": 0}, index={"as_int": 1}),
        _node("aten.mul_.Tensor", "m", self=v, other={"as_float": 0.5}),
        _node("aten.sum.dim_IntList", "c", self=s, dim={"as_ints": [0]}, to={"as_scalar_type": 12}),
        _node("higher_order.wrap_with_set_grad_enabled", "t", body=_branch("tanh"), a=h),
        _node(
            "higher_order.cond",
            "y",
            pred=_tensor("c"),
            **branches,
            args={"as_tensors": [{"name": "t"}]},
        ),
    ]
    rows = {name: _type(_BATCH, 4) for name in "xhty"}
    graph = _graph("wsx", nodes, w=_type(4, 4), s=_type(2, 4), v=_type(4), m=_type(4), **rows)
    signature = {
        "input_specs": [
            {"parameter": {"arg": {"name": "w"}, "parameter_name": "fc.weight"}},
            {"buffer": {"arg": {"name": "s"}, "buffer_name": "fc.state"}},
            {"user_input": {"arg": x}},
        ],
        "output_specs": [{"user_output": {"arg": _tensor("y")}}],
    }
    call = {
        "in_spec": json.dumps([1, _tuple(_tuple(_LEAF), _tuple())]),
        "out_spec": json.dumps([1, _LEAF]),
        "forward_arg_names": ["x"],
    }
    module = {"graph": graph, "signature": signature, "module_call_graph": [{"signature": call}]}
    return {"graph_module": module}


def members():
    """Return what the archive holds."""
    weights = {"config": {"fc.weight": {"path_name": "weight_0"}}}
    return {
        "net/archive_format": "pt2",
        "net/models/model.json": program(),
        "net/data/weights/model_weights_config.json": weights,
    }
