"""The settings in StableHLO's short forms, under the names that its generic form has for them."""

from __future__ import annotations

from exporter.ir import Attr, FunctionAttr
from exporter.readers.hlo import syntax
from exporter.readers.hlo.mlir_attributes import Aliases, dim_labels, text_of
from exporter.readers.hlo.syntax import Group, Item, Items, group, split, word

_NAMES = {
    "broadcast_in_dim dims": "broadcast_dimensions",
    "dynamic_broadcast_in_dim dims": "broadcast_dimensions",
    "transpose dims": "permutation",
    "iota dim": "iota_dimension",
    "dynamic_iota dim": "iota_dimension",
    "dynamic_slice sizes": "slice_sizes",
    "broadcast sizes": "broadcast_sizes",
    "fft type": "fft_type",
    "fft length": "fft_length",
    "rng_bit_generator algorithm": "rng_algorithm",
    "dims": "dimensions",
    "dim": "dimension",
    "config": "einsum_config",
    "precision": "precision_config",
    "low": "edge_padding_low",
    "high": "edge_padding_high",
    "interior": "interior_padding",
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}
"""By the op and the short name, or by that alone."""


def short_settings(op: str, items: Items, aliases: Aliases) -> dict[str, Attr]:
    """Return the settings among what stands between an op's name and its types."""
    name = op.rpartition(".")[2]
    attrs = _unnamed_settings(name, items)
    for key, value in _pairs(items):
        if labels := dim_labels(value[:5]):
            attrs["dim_labels"] = labels
        elif key in ("batching_dims", "contracting_dims"):
            for side, axes in (("lhs", value[:1]), ("rhs", value[2:3])):
                attrs[f"{side}_{key.removesuffix('dims')}dimensions"] = aliases.value(axes)
        else:
            is_structure = word(value, 0).startswith("#") and group(value, 1, "<") is not None
            renamed = _NAMES.get(f"{name} {key}") or _NAMES.get(key, key)
            attrs |= aliases.dictionary([renamed, "=", *value[: 1 + is_structure]])
    return attrs


def _pairs(items: Items) -> list[tuple[str, Items]]:
    """Return each key before an equals sign, with the items that its value starts."""
    found: list[tuple[str, Items]] = []
    for index, item in enumerate(items):
        if item == "=" and word(items, index - 1) == "window":
            found += _pairs(group(items, index + 1, "{") or ())
        elif item == "=" and word(items, index - 1):
            found.append((word(items, index - 1), items[index + 1 : index + 6]))
        elif isinstance(item, Group) and item.bracket == "(":
            found += _pairs(item)
    return found


def _unnamed_settings(name: str, items: Items) -> dict[str, Attr]:
    first, listed = word(items, 0), group(items, 1, "[")
    if name == "compare":
        words = [each for each in items if isinstance(each, str) and each.isupper()]
        return dict(zip(("comparison_direction", "compare_type"), words, strict=False))
    if name == "custom_call":
        return {"call_target_name": text_of(first)}
    if name == "composite":
        return {"name": text_of(first)}
    if first.startswith("@"):
        return (
            {"callee": FunctionAttr(text_of(first))} if name == "call" else {"name": text_of(first)}
        )
    if name == "get_tuple_element" and listed:
        return {"index": syntax.scalar(word(listed, 0))}
    if name == "slice" and listed:
        bounds = zip(*map(_bounds, split(listed)), strict=True)
        return dict(zip(("start_indices", "limit_indices", "strides"), bounds, strict=False))
    return {}


def _bounds(items: list[Item]) -> tuple[Attr, ...]:
    """Read `start:limit` or `start:limit:stride`."""
    return tuple(syntax.scalar(word(items, index) or "1") for index in (0, 2, 4))
