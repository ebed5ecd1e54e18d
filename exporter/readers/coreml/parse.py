"""From the messages of a model to types, settings and weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from exporter.errors import MalformedError
from exporter.ir import Attr, Dim, Shape, Tensor
from exporter.ir.tensors import element_count, format_shape, is_small, shape_of
from exporter.readers.toolkit import ModelFile, parse_without_weights
from exporter.readers.toolkit.literals import packed_tensor
from exporter.readers.toolkit.schemas import message_class

_PAYLOADS = {
    "Weights": ("single", "half", "unsigned", "signed"),
    **dict.fromkeys(("Floats", "Integers", "Flags", "Doubles", "Bytes"), ("values",)),
}
_STORAGE = {1: ("float32", 32), 2: ("float16", 16), 30: ("uint8", 8), 31: ("int8", 8)}
_ARRAY_DTYPES = {
    65552: "float16", 65568: "float32", 65600: "float64", 131080: "int8", 131104: "int32",
}  # fmt: skip
_COLORS = {10: ("GRAYSCALE", 1), 20: ("RGB", 3), 30: ("BGR", 3), 40: ("GRAYSCALE_FLOAT16", 1)}
_PROGRAM_DTYPES = {
    1: "bool", 2: "string", 10: "float16", 11: "float32", 12: "float64", 13: "bfloat16",
    21: "int8", 22: "int16", 23: "int32", 24: "int64", 25: "int4", 31: "uint8", 32: "uint16",
    33: "uint32", 34: "uint64", 35: "uint4", 36: "uint2", 37: "uint1", 38: "uint6", 39: "uint3",
    40: "float8_e4m3fn", 41: "float8_e5m2",
}  # fmt: skip


class Feature(NamedTuple):
    """An input or output of a model. A size that may vary is unknown."""

    name: str
    dtype: str | None
    shape: Shape
    attrs: dict[str, Attr]


def parse(file: ModelFile) -> Any:
    """Return a model without its large weights."""
    model = message_class("exporter.readers.coreml", "tbexport.coreml.Model")
    return parse_without_weights(model, file.data, _PAYLOADS)


def kind_of(message: Any, what: str) -> tuple[str, Any]:
    """Return the type of a model or a layer, and the message with its settings."""
    if not (kind := message.WhichOneof("kind")):
        raise MalformedError(f"{what} has no type that we know")
    return kind, getattr(message, kind)


def features(messages: Sequence[Any]) -> list[Feature]:
    """Return the inputs or outputs in a description."""
    return [Feature(each.name, *_feature_type(each.type)) for each in messages]


def _feature_type(message: Any) -> tuple[str | None, Shape, dict[str, Attr]]:
    kind, attrs = message.WhichOneof("kind"), dict[str, Attr]()
    if kind == "image":
        image, dtype = message.image, "float32"
        attrs["image"], channels = _COLORS.get(image.colors, ("unknown", -1))
        default = (channels, image.height or -1, image.width or -1)
        choices = [(channels, each.height, each.width) for each in image.choices.sizes]
        ranges = [(each.least, each.most) for each in (image.ranges.height, image.ranges.width)]
        ranges = [(channels, channels), *ranges] if image.HasField("ranges") else []
    elif kind == "array":
        default, dtype = tuple(message.array.shape), _ARRAY_DTYPES.get(message.array.dtype, "")
        choices = [tuple(each.shape) for each in message.array.choices.shapes]
        ranges = [(each.least, each.most) for each in message.array.ranges.axes]
    else:
        return kind, () if kind in ("int64", "float64", "string") else None, attrs
    if ranges:
        attrs["sizes"] = tuple(f"{least}..{most if most >= 0 else ''}" for least, most in ranges)
        choices = list(zip(*ranges, strict=True))
    elif choices:
        attrs["shapes"] = tuple(format_shape(shape_of(each)) for each in choices)
    shapes = choices or [default]
    if len({len(each) for each in shapes}) > 1 or not shapes[0]:
        return dtype or None, None, attrs
    sizes = (each[0] if len(set(each)) == 1 else None for each in zip(*shapes, strict=True))
    return dtype or None, shape_of(sizes), attrs


def flattened(message: Any) -> Iterator[tuple[str, Any]]:
    """Yield the settings and weights of a layer by name, however they are nested in it."""
    for field in message.DESCRIPTOR.fields:
        value, choice = getattr(message, field.name), field.containing_oneof
        if choice and message.WhichOneof(choice.name) != field.name:
            continue
        if choice:
            yield choice.name, field.name
        if field.message_type:
            yield from _nested(field.name, field.message_type.name, value)
        elif field.enum_type:
            named = field.enum_type.values_by_number.get(value)
            yield field.name, named.name if named else value
        else:
            yield field.name, value if isinstance(value, str | int | float) else tuple(value)


def _nested(name: str, type_name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type_name == "Borders":
        yield name, tuple(size for ends in value.axes for size in (ends.before, ends.after))
    elif name == "activations":
        yield name, tuple(each.WhichOneof("function") for each in value)
    elif name == "parameters":
        for key in sorted(value):
            yield key, next((setting for _, setting in value[key].ListFields()), None)
    elif name == "directions":
        for at, each in enumerate(value):
            yield from ((f"backward_{key}" if at else key, item) for key, item in flattened(each))
    elif isinstance(value, Sequence):
        yield from ((f"{name}_{at}", each) for at, each in enumerate(value))
    elif type_name == "Weights":
        yield name, value
    elif type_name != "Network":
        yield from flattened(value)


def stored(weights: Any, shape: Shape = None) -> Tensor | None:
    """Return a layer's weight, if it has any elements. Without a shape, it is flat."""
    if weights.DESCRIPTOR.name == "Doubles":
        return Tensor("float64", (len(weights.values) or max(sum(weights.left_out[1::2]), 0) // 8,))
    sizes = [4 * len(weights.single), *map(len, (weights.half, weights.unsigned, weights.signed))]
    found = dict(zip(_STORAGE, sizes, strict=True))
    found |= dict(zip(weights.left_out[::2], weights.left_out[1::2], strict=False))
    number = next((each for each in _STORAGE if 0 < found[each] < 1 << 60), None)
    if number is None:
        return None
    dtype, bits = _STORAGE[number]
    if dtype == "uint8" and 0 < weights.quantization.bits < bits:
        dtype, bits = f"uint{weights.quantization.bits}", weights.quantization.bits
    shape = (found[number] * 8 // bits,) if shape is None else shape
    if is_small(shape) and len(weights.single) == element_count(shape):
        return Tensor(dtype, shape, tuple(weights.single))
    return packed_tensor(dtype, shape, len(weights.half), lambda: weights.half)


def program_type(message: Any) -> Tensor:
    """Return the type of a value in an ML Program."""
    kind = message.WhichOneof("kind")
    if kind == "state":
        return program_type(message.state.type)
    if kind != "tensor":
        return Tensor(kind, None)
    tensor = message.tensor
    sizes: list[Dim] = [
        each.constant.size if each.HasField("constant") else None for each in tensor.dimensions
    ]
    is_ranked = tensor.rank >= 0 and not any(each.open.is_variadic for each in tensor.dimensions)
    dtype = _PROGRAM_DTYPES.get(tensor.dtype, f"unknown({tensor.dtype})")
    return Tensor(dtype, shape_of(sizes) if is_ranked else None)


def literal(message: Any) -> Tensor:
    """Return a constant of an ML Program, with its elements if they are few and in the model."""
    found, elements = program_type(message.type), message.immediate.elements
    kind = elements.WhichOneof("kind")
    if not kind or not is_small(found.shape):
        return found
    values = getattr(elements, kind).values
    if kind == "packed":
        return packed_tensor(found.dtype, found.shape, len(values), lambda: values)
    fits = len(values) == element_count(found.shape)
    return Tensor(found.dtype, found.shape, tuple(values)) if fits else found
