"""The weights and settings inside the objects that quantised and mobile ops take.

Such an object has the same state whether it is live or pickled. This module needs no PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from exporter.ir import Attr, Node, Value

_WINDOW = ("stride", "padding", "dilation", "output_padding")
_CONTEXTS = {
    "LinearPackedParamsBase": (),
    "LinearOpContext": ("min", "max"),
    "Conv2dOpContext": ("stride", "padding", "dilation", "groups", "min", "max"),
    "TransposeConv2dOpContext": (
        *("stride", "padding", "output_padding", "dilation", "groups", "min", "max"),
    ),
}
"""For each class whose state starts with a weight and a bias, what follows them."""


class Packed(NamedTuple):
    """What one object holds."""

    weights: dict[str, Any]
    """Tensors, in the caller's own form."""
    settings: dict[str, Any]


def unpack(
    packed: Any,
    state_of: Callable[[Any], tuple[Any, str]],
    numbers_of: Callable[[Any], Sequence[Any]],
) -> Packed | None:
    """Open an object, if we know its class and its version.

    Args:
        packed: The object.
        state_of: Gives an object's state and the name of its class.
        numbers_of: Gives the elements of a small tensor.

    """
    state, qualified = state_of(packed)
    name = qualified.rpartition(".")[2]
    is_convolution = name in ("Conv2dPackedParamsBase", "Conv3dPackedParamsBase")
    match state:
        case [weight, bias, *settings] if name in _CONTEXTS and "sparse" not in qualified:
            return _packed(weight, bias, dict(zip(_CONTEXTS[name], settings, strict=False)))
        case ["2", [numbers, weight], [bias]] if is_convolution:
            return _packed(weight, bias, _window(numbers_of(numbers)))
        case [3, [*numbers], [_, weight, bias]] if is_convolution:
            return _packed(weight, bias, _window(numbers))
        case [_, [weight], *_] if name == "EmbeddingPackedParamsBase":
            return _packed(weight, None, {})
        case [_, _, _, _, [*layers]] if name == "CellParamsBase" and len(layers) == 2:
            weights: dict[str, Any] = {}
            for suffix, layer in zip(("ih", "hh"), layers, strict=True):
                if "LinearPackedParamsBase" not in state_of(layer)[1]:
                    return None
                inner = unpack(layer, state_of, numbers_of) or Packed({}, {})
                weights |= {f"{key}_{suffix}": tensor for key, tensor in inner.weights.items()}
            return Packed(weights, {})
    return None


def add_operands(
    node: Node, argument: str, packs: Sequence[Packed], add: Callable[[int, str], Value]
) -> None:
    """Give an op what one of its arguments holds. `add` gives a weight of one of the packs."""
    is_recurrent = argument in ("params", "w_ih", "w_hh")
    is_flat = "conv" in node.op and "1d" in node.op  # It is stored as a convolution of height 1.
    count = 0
    for index, packed in enumerate(packs):
        for name in packed.weights:
            value = add(index, name)
            if is_flat and value.shape and len(value.shape) == 4:
                value.shape = (*value.shape[:2], value.shape[3])
            if node.op.endswith("fp16") and name == "weight":
                value.dtype = "float16"
            node.inputs.append(value)
            node.input_names += (f"{argument}_{count}" if is_recurrent else name,)
            count += 1
        for name, setting in packed.settings.items():
            if isinstance(setting, list | tuple):
                node.attrs[name] = tuple(filter(_is_number, setting[-1:] if is_flat else setting))
            elif _is_number(setting):
                node.attrs[name] = setting


def _is_number(setting: Attr) -> bool:
    return isinstance(setting, int | float)


def _packed(weight: Any, bias: Any, settings: dict[str, Any]) -> Packed:
    return Packed({"weight": weight} | ({} if bias is None else {"bias": bias}), settings)


def _window(numbers: Sequence[Any]) -> dict[str, Any]:
    """Name the rank, four lists of that length, the groups and some flags."""
    rank, remainder = divmod(len(numbers) - 3, len(_WINDOW))
    if remainder or rank < 1:
        return dict.fromkeys(_WINDOW, ())
    lists = {name: numbers[1 + at * rank :][:rank] for at, name in enumerate(_WINDOW)}
    return {**lists, "groups": numbers[-2]}
