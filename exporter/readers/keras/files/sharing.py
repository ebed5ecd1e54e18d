"""Finds out which layers of a config are one and the same: a config repeats them."""

from __future__ import annotations

import re
from collections.abc import Mapping

from exporter.readers.keras.files.config import Layer, Network
from exporter.readers.keras.files.weight_lookup import ArchiveWeights, Stored
from exporter.readers.keras.settings import snake_case

Original = tuple[Layer, Stored | None]
"""The layer that stands for all its uses, and its weights."""


class Sharing:
    """What is known of a model's shared layers."""

    def __init__(self) -> None:
        self._saved: dict[tuple[str, str], Original] = {}

    def originals(self, network: Network, stored: Stored | None) -> dict[Layer, Original]:
        """Return the original of each layer of a model, and of each that those wrap."""
        parts: Mapping[str, Stored] = stored.children(network) if stored else {}
        found: dict[Layer, Original] = {x: (x, parts.get(x.name)) for x in network.layers}
        for layer, own in list(found.values()):
            if layer.wrapped:
                found[layer.wrapped] = layer.wrapped, own and own.wrapped()
        if isinstance(stored, ArchiveWeights):  # It stores a layer at its first use alone.
            self._saved |= {(x.op, x.name): (x, own) for x, own in found.values() if own}
            return {
                x: (x, own) if own else self._saved.get((x.op, x.name), (x, None))
                for x, own in found.values()
            }
        named = {layer.name: layer for layer in network.layers}
        for inner in (layer.wrapped for layer in network.layers if layer.wrapped):
            if re.sub(r"_\d+$", "", inner.name) == snake_case(inner.op):  # Keras made it unique.
                named.setdefault(inner.name, inner)
            if inner.name in named and _is_same(named[inner.name], inner):
                found[inner] = found[named[inner.name]]
        return found


def _is_same(first: Layer, second: Layer) -> bool:
    own, other = ((x.op, x.name, x.config, len(x.parts)) for x in (first, second))
    return own == other and all(map(_is_same, first.parts, second.parts))
