"""Arithmetic on shapes, for the rules of outputs and of weights. `None` is an unknown size."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

from exporter.readers.keras.files.config import Sizes

Config = Mapping[str, Any]
_Rule = TypeVar("_Rule")

RULE_FAULTS = (LookupError, TypeError, ValueError, ArithmeticError, AttributeError)
"""How a rule fails on an unknown rank, or on a custom layer that has a standard one's name."""


def rule_for(op: str, rules: Mapping[str, _Rule]) -> _Rule | None:
    """Return the first rule whose pattern matches a class name."""
    return next((rule for pattern, rule in rules.items() if re.fullmatch(pattern, op)), None)


def rank_of(op: str) -> int:
    """Return the number of spatial axes in a name such as `Conv2D`."""
    return int(re.findall(r"(\d)D", op)[0])


def per_axis(setting: Any, rank: int) -> list[Any]:
    """Return a setting that is given either once or for each axis."""
    return list(setting) if isinstance(setting, list | tuple) else [setting] * rank


def split_channels(config: Config, shape: Sizes) -> tuple[int | None, Sizes, int | None]:
    """Return the batch size, the spatial sizes and the number of channels."""
    if _channels_first(config):
        return shape[0], shape[2:], shape[1]
    return shape[0], shape[1:-1], shape[-1]


def join_channels(
    config: Config, batch: int | None, space: Iterable[int | None], channels: int | None
) -> Sizes:
    """Undo `split_channels`."""
    return (batch, channels, *space) if _channels_first(config) else (batch, *space, channels)


def _channels_first(config: Config) -> bool:
    return {"channels_first": True, "channels_last": False}[
        config.get("data_format") or "channels_last"
    ]


def product(sizes: Sequence[Any]) -> int | None:
    """Multiply sizes."""
    return None if None in sizes else math.prod(map(int, sizes))


def reshaped(shape: Sizes | None, target: Sequence[int | None]) -> Sizes:
    """Return the target of a reshape, with its `-1` worked out if possible."""
    total = None if shape is None else product(shape)
    rest = product([size for size in target if size != -1])
    return tuple((total and rest and total // rest) if size == -1 else size for size in target)


def broadcast(shapes: Iterable[Sizes]) -> Sizes:
    """Return the shape to which these broadcast."""
    result: list[int | None] = []
    for column in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        (size,) = set(column) - {1, None} or {None if None in column else 1}
        result.append(size)
    return tuple(result[::-1])


def concatenated(shapes: Sequence[Sizes], axis: int) -> Sizes:
    """Return the shape of tensors joined along an axis."""
    columns: list[Any] = list(zip(*shapes, strict=True))
    result = [next((size for size in column if size is not None), None) for column in columns]
    result[axis] = None if None in columns[axis] else sum(columns[axis])
    return tuple(result)


def einsum_dense(config: Config, shape: Sizes) -> tuple[Sizes, Sizes, Sizes]:
    """Return the shapes of an `EinsumDense` layer's kernel, bias (empty if none) and output."""
    source, kernel, target = re.split(",|->", config["equation"])
    given = per_axis(config["output_shape"], 1)
    letters, produced = source.strip("."), target.strip(".")
    kept = len(shape) - len(letters)
    leading = source.startswith("...")
    known = dict(zip(letters, shape[kept:] if leading else shape, strict=False))
    for letter, size in zip(produced[::-1], given[::-1], strict=False):
        known.setdefault(letter, size)
    own = tuple(known[letter] for letter in produced)
    output = (*shape[:kept], *own) if leading else (*own, *shape[len(letters) :])
    axes = config.get("bias_axes") or ""
    start = min(map(produced.index, axes), default=len(produced))
    bias = [known[letter] if letter in axes else 1 for letter in produced[start:]]
    bias += [1] * (kept if bias and not leading else 0)
    return tuple(known[letter] for letter in kernel), tuple(bias), output
