"""Undoes what converting a layer does to it and to the process."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import paddle

from exporter.readers.toolkit.randomness import Generator, random_state_kept


@contextmanager
def left_unchanged(layer: Any) -> Iterator[None]:
    """Restore every sub-layer's attributes, hooks and buffers, and all random states.

    The conversion runs no op, so tensors keep their values. But it swaps them for symbols, and
    whatever `forward` assigns to `self` would be left holding one.
    """
    attributes = [vars(each) for each in layer.sublayers(include_self=True)]
    containers = [
        *attributes,
        *(
            each
            for own in attributes
            for each in own.values()
            if isinstance(each, dict | list | set)
        ),
    ]
    contents = [each.copy() for each in containers]
    generator = Generator(paddle.get_rng_state, paddle.set_rng_state)
    try:
        with (
            random_state_kept(generator),
            paddle.utils.unique_name.guard("exported_"),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", module=r"paddle\.")
            yield
    finally:
        for container, content in zip(containers, contents, strict=True):
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(content)
