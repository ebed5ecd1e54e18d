"""Finds each layer's arrays among the stored weights."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from exporter.readers.keras.assembly import Weight, without_shared_prefix
from exporter.readers.keras.files.config import Layer, Network
from exporter.readers.keras.files.hdf5 import Entry
from exporter.readers.keras.settings import snake_case
from exporter.readers.keras.variables import BUFFERS

_Arrays = list[tuple[tuple[str, ...], Entry]]

POWER_VECTOR = "vector_u"
"""The one variable of `SpectralNormalization` itself."""

_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies", "_pipeline_layers")
_NOT_WEIGHTS = ("optimizer", "metrics", "seed_generator")
_DENSE = re.compile(r"(.*_)?dense(_\d+)?")
_FLOAT8 = [
    f"{x}_{y}" for x in ("inputs", "kernel", "outputs_grad") for y in ("scale", "amax_history")
]
_PARTS = (
    (r"(.*_)?cell", ("kernel", "recurrent_kernel", "bias")),
    (r"(.*_)?(dense|conv\dd)(_\d+)?", ("kernel", "bias")),
    (r"batch_normalization(_\d+)?", ("gamma", "beta", "moving_mean", "moving_variance")),
)
"""The variables of the usual sublayers, by the sublayer's name. An archive only numbers them."""


@dataclass(frozen=True, slots=True)
class ArchiveWeights:
    """A layer's part of `model.weights.h5`: groups named after classes, arrays after places."""

    group: Entry

    def children(self, network: Network) -> dict[str, Stored]:
        """Return the part of each layer of a model. One met before in the model has none."""
        groups = next(filter(None, map(self.group.find, _LAYER_LISTS)), Entry()).children
        found: dict[str, Stored] = {}
        uses: Counter[str] = Counter()
        for layer in network.layers:
            if not layer.is_operation:
                stem = snake_case(layer.op)
                if group := groups.get(f"{stem}_{uses[stem]}" if uses[stem] else stem):
                    found[layer.name] = ArchiveWeights(group)
                uses[stem] += 1
        return found

    def wrapped(self) -> Stored | None:
        """Return the part of the layer that this one wraps."""
        group = self.group.children.get("layer")
        return ArchiveWeights(group) if group else None

    def weights(self, layer: Layer, expected: Sequence[Weight]) -> list[Weight]:
        """Return a layer's weights, with the expected names if they are as many."""
        groups = list(_variable_groups(self.group, ()))
        arrays: _Arrays = []
        for path, variables in groups:
            ordered = sorted(variables.children.items(), key=lambda item: (len(item[0]), item[0]))
            names = [f"weight_{key}" if key.isdigit() else key for key, _ in ordered]
            known = _part_names(
                [*(key.lstrip("_") for key in path[-1:]), *variables.texts.get("name", ())],
                len(names),
            )
            if len(groups) == 1 and len(expected) == len(names):
                known = [each.name for each in expected]
            elif expected or any(_DENSE.fullmatch(key) for key in path[-1:]):
                matrix = "embeddings" if expected and expected[0].name == "embeddings" else "kernel"
                known = _quantised_names(matrix, [array for _, array in ordered]) or known
            arrays += [
                ((*_layer_names(self.group, path), name), array)
                for name, (_, array) in zip(known or names, ordered, strict=True)
            ]
        places = {each.name: place for place, each in enumerate(expected)}
        return sorted(_weights(arrays), key=lambda each: places.get(each.name, len(places)))


@dataclass(frozen=True, slots=True)
class Hdf5Weights:
    """A layer's part of an HDF5 model: arrays with the names of their variables."""

    arrays: _Arrays = field(default_factory=list)
    layers: dict[str, Stored] | None = None
    """Only the outermost model's arrays are filed by layer."""

    def children(self, network: Network) -> dict[str, Stored]:
        """Return the part of each layer of a model, or nothing unless all names are clear."""
        if self.layers is not None:
            return self.layers
        owners: dict[str, set[str]] = defaultdict(set)
        for layer in network.layers:
            for name in _names_within(layer):
                owners[name].add(layer.name)
        parts: dict[str, _Arrays] = {layer.name: [] for layer in network.layers}
        for path, array in self.arrays:
            owner = next((owners[name] for name in path[:-1] if len(owners[name]) == 1), None)
            if owner is None:
                return {}
            parts[next(iter(owner))].append((path, array))
        return {name: Hdf5Weights(arrays) for name, arrays in parts.items()}

    def wrapped(self) -> Stored | None:
        """Return the part of the layer that this one wraps."""
        return Hdf5Weights([each for each in self.arrays if each[0][-1] != POWER_VECTOR])

    def weights(self, layer: Layer, expected: Sequence[Weight]) -> list[Weight]:
        """Return a layer's weights."""
        return _weights(
            [
                ((*path[:-1], path[-1].removeprefix(f"{layer.name}_")), array)
                for path, array in self.arrays
            ]
        )


Stored = ArchiveWeights | Hdf5Weights


def from_hdf5(root: Entry) -> Stored | None:
    """Return the weights of the model in an HDF5 file."""
    weights = root.find("model_weights")
    if weights is None:
        return None
    layers: dict[str, Stored] = {}
    for name in weights.texts.get("layer_names", ()):
        if group := weights.find(name):
            listed = [(each, group.find(each)) for each in group.texts.get("weight_names", ())]
            arrays = [(tuple(re.sub(r":\d+$", "", path).split("/")), a) for path, a in listed if a]
            if len(arrays) == len(listed):
                layers[name] = Hdf5Weights(arrays)
    return Hdf5Weights(layers=layers)


def _names_within(layer: Layer) -> Iterator[str]:
    yield layer.name
    if layer.network:
        for inner in layer.network.layers:
            yield from _names_within(inner)


def _variable_groups(
    group: Entry, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Entry]]:
    for name, child in group.children.items():
        if name in _NOT_WEIGHTS:
            continue
        if name != "vars":
            yield from _variable_groups(child, (*path, name))
        elif child.children:
            yield path, child


def _layer_names(group: Entry, path: Sequence[str]) -> Sequence[str]:
    """Return the names of the sublayers on a path or, if none are stored, their attributes'."""
    names: list[str] = []
    for key in path:
        group = group.children[key]
        names += group.children.get("vars", Entry()).texts.get("name", ())
    return names or [key.lstrip("_") for key in path]


def _part_names(sublayer_names: Sequence[str], count: int) -> Sequence[str]:
    for pattern, names in _PARTS:
        fits = count == len(names) or (count == len(names) - 1 and names[-1] == "bias")
        if fits and any(re.fullmatch(pattern, name) for name in sublayer_names):
            return names[:count]
    return ()


def _quantised_names(matrix: str, arrays: Sequence[Entry]) -> Sequence[str]:
    """Name the arrays of a quantised dense layer or embedding, whose order Keras fixes."""
    count, dtypes = len(arrays), [each.dtype for each in arrays]
    if count in (7, 8) and [len(each.shape or ()) for each in arrays[-6:]] == [0, 1] * 3:
        return [*["kernel", "bias"][: count - 6], *_FLOAT8]
    if "uint8" in dtypes[:2] and count - (at := dtypes.index("uint8")) in (4, 5):  # GPTQ, or AWQ.
        scales = ["awq_scales"] if count - at == 5 else []
        packed = ["quantized_kernel", "kernel_scale", "kernel_zero", *scales, "g_idx"]
        return ["bias", *packed] if at else packed
    if dtypes[0] not in ("int8", "uint8") or count not in (2, 3, 4, 5):
        return ()
    if matrix == "embeddings" and count == 4 and arrays[2].shape != arrays[1].shape:
        return [f"{x}embeddings{y}" for x in ("", "reverse_") for y in ("", "_scale")]
    groups = ["zero_point" if matrix == "kernel" else f"{matrix}_zero", "g_idx"]
    names = [matrix, "bias"] if count % 2 else [matrix]
    return [*names, f"{matrix}_scale", *groups][:count]


def _weights(arrays: _Arrays) -> list[Weight]:
    names = without_shared_prefix([path for path, _ in arrays])
    return [
        Weight(name, array.shape, array.dtype, is_buffer=bool(BUFFERS.fullmatch(path[-1])))
        for name, (path, array) in zip(names, arrays, strict=True)
    ]
