"""An exported program's graph, with the weights, inputs and outputs that its signature names."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping

from exporter import limits
from exporter.ir import Graph, GraphBuilder, Scope, Tensor, Value, validate
from exporter.readers.aten.boundary import add_outputs
from exporter.readers.pt2.aliases import Names
from exporter.readers.pt2.checks import TREE, checked
from exporter.readers.pt2.nodes import Context, add_nodes
from exporter.readers.pt2.schema import (
    Json,
    leaf_paths,
    module_stack,
    names_in,
    type_in,
)
from exporter.readers.toolkit.scopes import split_path

_USERS_INPUTS = ("user_input", "constant_input")


def convert(module: Json, places: Mapping[str, Hashable], constants: Mapping[str, Tensor]) -> Graph:
    """Convert a serialized graph module. Weights with equal `places` are tied."""
    graph, signature = module["graph"], module["signature"]
    limits.NODES.check(len(graph["nodes"]))
    stacks = (module_stack(node["metadata"]) for node in graph["nodes"])
    root = next((stack[0][2] for stack in stacks if stack and not stack[0][1]), "")
    builder = GraphBuilder(root.rpartition(".")[2])
    names = Names(builder, graph)
    input_paths, output_paths = _paths(module)

    specs = [spec for (spec,) in map(dict.items, signature["input_specs"])]
    users = [spec for kind, spec in specs if kind in _USERS_INPUTS]
    for index, spec in enumerate(users):
        for name in names_in(spec.get("arg")):
            *scope, last = input_paths[index] if len(input_paths) == len(users) else (name,)
            if not scope and last == f"input_{index}":  # Older versions name only the value.
                last = name
            names.bind(name, builder.input(last, *type_in(graph, name), tuple(scope)))

    stored = [(kind, spec) for kind, spec in specs if kind not in (*_USERS_INPUTS, "custom_obj")]
    added: dict[Hashable, Value] = {}
    for kind, spec in stored:
        name = spec["arg"]["name"]
        target = spec.get(f"{kind}_name", name)
        place = places.get(target, target)
        if place not in added:
            added[place] = _add_stored(builder, graph, kind, name, target, constants)
        names.bind(name, added[place])

    add_nodes(graph, names, Context(builder))
    results = [
        each.get("user_output") or each.get("loss_output") for each in signature["output_specs"]
    ]
    results = [each["arg"] for each in results if each]
    if len(output_paths) != len(results):
        output_paths = [(str(index),) for index in range(len(results))]
    pairs = zip(output_paths, results, strict=True)
    add_outputs(builder, [(path, names.read(n)) for path, each in pairs for n in names_in(each)])
    validate(builder.graph)
    return builder.graph


def _add_stored(
    builder: GraphBuilder,
    graph: Json,
    kind: str,
    name: str,
    target: str,
    constants: Mapping[str, Tensor],
) -> Value:
    scope, attribute = split_path(target, ".")
    dtype, shape = type_in(graph, name)
    if kind == "parameter":
        trainable = graph["tensor_values"][name]["requires_grad"]
        return builder.parameter(attribute, dtype, shape, scope, trainable=trainable)
    if kind == "buffer":
        return builder.buffer(attribute, dtype, shape, scope)
    return builder.constant(attribute, constants.get(target, Tensor(dtype, shape)), scope)


def _paths(module: Json) -> tuple[list[Scope], list[Scope]]:
    """Return where each of the user's inputs and outputs sits in the arguments or the result."""
    calls = module.get("module_call_graph")
    signature = calls[0]["signature"] if calls else None
    if not signature:
        return [], []
    tuples = module.get("treespec_namedtuple_fields", {})
    arguments = dict(enumerate(signature.get("forward_arg_names") or ()))
    inputs = [
        (arguments.get(int(first), f"input_{first}") if group == "0" else first, *rest)
        for group, first, *rest in leaf_paths(_tree(signature["in_spec"]), tuples)
    ]
    return inputs, list(leaf_paths(_tree(signature["out_spec"]), tuples))


def _tree(text: str) -> Json:
    _version, tree = checked(json.loads(text), list, "pytree")
    return checked(tree, TREE, "pytree")
