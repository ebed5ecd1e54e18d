"""The stored configs of Keras 1, 2 and 3, as one description of layers and their calls."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from exporter import limits
from exporter.ir import Tensor
from exporter.ir.tensors import is_small
from exporter.readers.keras.arguments import leaves
from exporter.readers.keras.files.legacy import CLASSES, modernise
from exporter.readers.keras.files.signatures import LAYERS, OPERATIONS, name_arguments
from exporter.readers.keras.ops import CUSTOM, TABLE, layer_key, operation_key, tensorflow_key
from exporter.readers.keras.settings import TF_OP_LAYERS
from exporter.readers.toolkit.parsed import checked, member, members

Sizes = tuple[int | None, ...]


@dataclass(slots=True, eq=False)
class Reference:
    """One output of one call of a layer, with what the file records of it."""

    layer: str
    call: int
    port: int
    dtype: str | None = None
    shape: Sizes | None = None


@dataclass(slots=True, eq=False)
class Layer:
    """A layer, an operation of `keras.ops` or a model."""

    op: str
    name: str
    config: dict[str, Any]
    module: str | None
    """Where the class is defined; `None` in the files that do not say."""
    built_for: Sizes | None = None
    shared_id: str | None = None
    network: Network | None = None
    wrapped: Layer | None = None
    """The layer or model that a wrapper calls as it is, and that others may call too."""
    calls: list[dict[str, Any]] = field(default_factory=list)
    """The arguments of each call by name, with a `Reference` for each tensor."""

    @property
    def parts(self) -> list[Layer]:
        """Return the layers directly within this one."""
        return self.network.layers if self.network else [self.wrapped] if self.wrapped else []

    @property
    def is_operation(self) -> bool:
        """Tell an operation of `keras.ops` from a layer, which may have the same class name."""
        return bool(re.match(r"keras(\.src)?\.(ops|activations)", self.module or ""))

    @property
    def is_custom(self) -> bool:
        """Tell whether the file says that the class is not Keras's own."""
        return self.module is not None and self.module.partition(".")[0] not in _PACKAGES

    @property
    def key(self) -> str:
        """Return the layer's name in the table of ops."""
        if self.op in TF_OP_LAYERS:
            return tensorflow_key(self.config.get("function"))
        if self.is_operation:
            return operation_key(self.op)
        key = layer_key(self.op)
        return CUSTOM if self.is_custom or key not in TABLE.entries else key

    @property
    def is_standard(self) -> bool:
        """Tell whether we know the layer's class, and so all of its weights."""
        return self.key != CUSTOM


@dataclass(slots=True)
class Network:
    """The inside of a Sequential or Functional model."""

    layers: list[Layer]
    inputs: list[Reference]
    outputs: list[tuple[str, Reference]]

    def references(self) -> list[Reference]:
        """Return every use of a tensor."""
        passed = (leaf for layer in self.layers for _, leaf in leaves(layer.calls))
        return [each for each in passed if isinstance(each, Reference)] + [
            each for _, each in self.outputs
        ]


_WRAPPERS = ("TimeDistributed", "SpectralNormalization")
_CHAINS = ("Sequential", "Pipeline")
_PACKAGES = ("keras", "tf_keras", "tensorflow")


def parse_model(document: Any) -> Layer:
    """Return the model of a config, which TensorFlow.js keeps under `modelTopology`."""
    document = checked(document, dict, "the config")
    document = member(document, "modelTopology", dict, document)
    return parse_layer(member(document, "model_config", dict, document))


def parse_layer(entry: dict[str, Any], depth: int = 0) -> Layer:
    """Return a layer without its calls."""
    limits.NESTING.check(depth)
    op, config = member(entry, "class_name", str).rpartition(">")[2], entry.get("config")
    if isinstance(config, list):  # Before Keras 2.2.3, a Sequential was only its layers.
        config = {"layers": config}
    config = checked(config, dict, f"the config of a {op}")
    layer = Layer(
        op=CLASSES.get(op, op) or "Layer",
        name=member(entry, "name", str, "") or member(config, "name", str, "") or op.lower(),
        config={},
        module=member(entry, "module", str, "") if "module" in entry else None,
        built_for=sizes(member(entry, "build_config", dict, {}).get("input_shape")),
        shared_id=str(entry["shared_object_id"]) if "shared_object_id" in entry else None,
    )
    if isinstance(config.get("layers"), list):
        limits.NODES.check(len(config["layers"]))
    if "layers" in config and "input_layers" in config:
        layer.network = _functional(config, depth + 1)
    elif op == "Sequential" or _is_plain_pipeline(layer, entry):
        layer.network = _sequential(config, layer.built_for, depth + 1)
    else:
        layer.config = modernise(op, {key: _plain(value) for key, value in config.items()})
    if op in _WRAPPERS and not layer.is_custom and isinstance(config.get("layer"), dict):
        layer.wrapped = parse_layer(config["layer"], depth + 1)
    if layer.module is None and _is_bare_operation(entry):
        layer.module = "keras.ops"
    if layer.network and config.get("trainable") is False and not _is_keras_3(config):
        _freeze(layer)
    return layer


def _is_plain_pipeline(layer: Layer, entry: dict[str, Any]) -> bool:
    """Tell a `Pipeline` that hands on one tensor, as a Sequential model does."""
    if layer.op != "Pipeline" or layer.module is None or layer.is_custom:
        return False
    passed = (leaves(_plain(call)) for call in _calls(entry))
    return all(sum(isinstance(leaf, Reference) for _, leaf in each) == 1 for each in passed)


def _is_bare_operation(entry: dict[str, Any]) -> bool:
    """Keras 3 names no modules in HDF5. Every layer says whether it trains; no operation does."""
    is_called = any(isinstance(x, dict) and "args" in x for x in _calls(entry))
    return is_called and "name" in entry["config"] and "trainable" not in entry["config"]


def _is_keras_3(model_config: dict[str, Any]) -> bool:
    return any("batch_shape" in entry["config"] for entry in members(model_config, "layers", dict))


def _freeze(layer: Layer) -> None:
    """Before Keras 3, nothing in a frozen model trained, whatever its own setting."""
    layer.config["trainable"] = False
    for inner in layer.parts:
        _freeze(inner)


def sizes(stored: Any) -> Sizes | None:
    """Return a stored shape, or `None` if it is not the shape of one tensor."""
    stored = _plain(stored)
    if not isinstance(stored, list | tuple):
        return None
    fits = all(size is None or (type(size) is int and 0 <= size < 1 << 63) for size in stored)
    return tuple(stored) if fits else None


def _calls(entry: dict[str, Any]) -> list[Any]:
    return member(entry, "inbound_nodes", list, [])


def _plain(value: Any) -> Any:
    """Undo Keras's encoding of tuples, slices, arrays and symbolic tensors."""
    match value:
        case list():
            return [_plain(each) for each in value]
        case {"class_name": "__tuple__" | "TensorShape", "items": items} | {
            "class_name": "__tuple__",
            "config": {"value": items},
        }:
            return _plain(items)
        case {"class_name": "__slice__", "config": dict(bounds)}:
            return slice(*(_plain(bounds.get(key)) for key in ("start", "stop", "step")))
        case {"class_name": "__keras_tensor__", "config": dict(tensor)}:
            source = _references(_plain(tensor.get("keras_history")), {})
            source = checked(source, Reference, "a tensor's history")
            dtype = member(tensor, "dtype", str, "") or None
            return replace(source, dtype=dtype, shape=sizes(tensor.get("shape")))
        case {"class_name": "__tensor__" | "__numpy__", "config": dict(array)}:
            return constant(array["value"], member(array, "dtype", str))
        case {"class_name": "__ellipsis__"}:
            return Ellipsis
        case dict() if "class_name" not in value:
            return {key: _plain(each) for key, each in value.items()}
    return value


def constant(nested: Any, dtype: str | None = None) -> Tensor:
    """Return an array that is stored as nested lists."""
    shape, row = [], nested
    while isinstance(row, list):
        shape.append(len(row))
        row = row[0] if row else None
    if not is_small(tuple(shape)):
        return Tensor(dtype, tuple(shape))
    values = tuple(leaf for _, leaf in leaves(nested) if isinstance(leaf, int | float | str))
    return Tensor(dtype, tuple(shape), values if len(values) == math.prod(shape) else None)


def _sequential(config: dict[str, Any], built_for: Sizes | None, depth: int) -> Network:
    layers = [parse_layer(entry, depth) for entry in members(config, "layers", dict)]
    names: set[str] = set()
    for position, layer in enumerate(layers):
        if layer.name in names:  # Early files name no layer.
            layer.name += f"_{position}"
        names.add(layer.name)
    if not layers or layers[0].op != "InputLayer":
        first = layers[0] if layers else None
        while first and first.network and first.network.layers:
            first = first.network.layers[0]
        declared = first.config if first else {}
        shape = declared.get("batch_shape") or config.get("build_input_shape") or built_for
        dtype = declared.get("input_dtype") or declared.get("dtype")
        name = f"{layers[0].name}_input" if "input" in names else "input"
        layers.insert(0, Layer("InputLayer", name, {"batch_shape": shape, "dtype": dtype}, None))
    for previous, layer in pairwise(layers):
        layer.calls = [_named(layer, [Reference(previous.name, 0, 0)], {})]
    first_tensor, last_tensor = Reference(layers[0].name, 0, 0), Reference(layers[-1].name, 0, 0)
    return Network(layers, [first_tensor], [("", last_tensor)])


def _functional(config: dict[str, Any], depth: int) -> Network:
    layers = [parse_layer(entry, depth) for entry in members(config, "layers", dict)]
    for layer, entry in zip(layers, members(config, "layers", dict), strict=True):
        layer.calls = [_call(layer, node) for node in _calls(entry)]
    inputs = [each for _, each in _ends(config, "input_layers")]
    outputs = _ends(config, "output_layers")
    if _is_keras_3(config):  # Here, and only here, it counts a nested model's calls from one.
        nested = {each.name for each in layers if each.network and each.op not in _CHAINS}
        for _, reference in outputs:
            reference.call -= reference.layer in nested and reference.call > 0
    network = Network(layers, inputs, outputs)
    _renumber_calls(network)
    return network


def _ends(config: dict[str, Any], key: str) -> list[tuple[str, Reference]]:
    found = leaves(_references(_plain(config.get(key)), {}))
    return [(label, checked(each, Reference, f"an entry of {key!r}")) for label, each in found]


def _call(layer: Layer, node: Any) -> dict[str, Any]:
    if isinstance(node, dict) and "args" in node:
        args = checked(_plain(node["args"]), list, "the arguments of a call")
        kwargs = {key: _plain(each) for key, each in member(node, "kwargs", dict, {}).items()}
    else:
        kwargs = {}
        args = [_references(_plain(node), kwargs)]
        if isinstance(args[0], list) and len(args[0]) == 1:
            args = args[0]
    if layer.op == "TensorFlowOpLayer":  # Its constants are stored by their places as operands.
        args = args[0] if isinstance(args[0], list) else args
        for place, nested in sorted(
            (int(k), v) for k, v in member(layer.config, "constants", dict, {}).items()
        ):
            args.insert(place, constant(nested))
    return _named(layer, args, kwargs)


def _named(layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    signature = (OPERATIONS if layer.is_operation else LAYERS).get(layer.op, [])
    # Before Keras 3, a recurrent layer's states came in one list with its sequences.
    is_packed = not layer.is_operation and args and isinstance(args[0], list)
    if layer.is_custom or (is_packed and "inputs" not in signature):
        signature = []
    stem = "x" if layer.is_operation or layer.op in TF_OP_LAYERS else "inputs"
    return name_arguments(signature, stem, args, kwargs)


def _references(stored: Any, kwargs: dict[str, Any]) -> Any:
    """Read the `[layer, call, port, kwargs]` of Keras 1 and 2, and collect those `kwargs`."""
    match stored:
        case [str(name), int(call), port, *rest] if len(rest) <= 1:
            if rest:
                named = checked(rest[0] or {}, dict, "the keywords of a call")
                kwargs |= {key: _references(each, {}) for key, each in named.items()}
            if name == "_CONSTANT_VALUE":
                return constant(port)
            return Reference(name, call, checked(port, int, "the output of a layer"))
        case list():
            return [_references(each, kwargs) for each in stored]
        case dict():
            return {key: _references(each, kwargs) for key, each in stored.items()}
    return stored


def _renumber_calls(network: Network) -> None:
    """Count each layer's calls from zero.

    Some versions start a nested model's at one, or count calls made outside this model. Every
    stored call leads to an output, so the numbers in use stand for the stored calls in order.
    """
    references = network.references()
    used: dict[str, set[int]] = defaultdict(set)
    for reference in references:
        used[reference.layer].add(reference.call)
    positions = {
        (layer.name, number): position
        for layer in network.layers
        if len(used[layer.name]) == max(1, len(layer.calls))
        for position, number in enumerate(sorted(used[layer.name]))
    }
    for reference in references:
        reference.call = positions.get((reference.layer, reference.call), reference.call)
