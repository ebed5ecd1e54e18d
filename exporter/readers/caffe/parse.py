"""From a `.prototxt` or `.caffemodel` to plain records, alike for old and new layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from exporter.errors import MalformedError, UnsupportedModelError
from exporter.ir import Shape
from exporter.ir.attrs import Attr
from exporter.ir.tensors import shape_of
from exporter.readers.caffe import is_binary
from exporter.readers.toolkit import ModelFile, parse_text_message, parse_without_weights
from exporter.readers.toolkit.schemas import message_class

PHASES = ("TEST", "TRAIN")


@dataclass(frozen=True, slots=True)
class Layer:
    """One layer."""

    name: str
    type: str
    bottoms: list[str]
    tops: list[str]
    settings: dict[str, Attr]
    phases: list[str]
    blobs: list[tuple[Shape, bool]]
    """Each stored weight's shape, and whether it is padded to four axes as in old files."""
    shared_names: list[str]
    learning_rates: list[float]


@dataclass(frozen=True, slots=True)
class Net:
    """A whole file."""

    name: str
    inputs: dict[str, Shape]
    layers: list[Layer]


def parse(file: ModelFile) -> Net:
    """Read a network, without the values of its weights."""
    schema = message_class(__package__, "tbexport.caffe.Net")
    if is_binary(file):
        net = parse_without_weights(schema, file.data, {"Blob": ["data"]})
    else:
        net = parse_text_message(file.text(errors="replace"), schema())
    if any(layer.HasField("layer") for layer in net.layers):
        raise UnsupportedModelError(
            f"{file} has Caffe's first kind of layers, from before 2014. "
            "Convert it with Caffe's upgrade_net_proto_text."
        )
    shapes = [shape_of(each.dim) for each in net.input_shape]
    sizes, rank = net.input_dim, len(net.input_dim) // (len(net.input) or 1) or 1
    shapes += [shape_of(sizes[at : at + rank]) for at in range(0, len(sizes), rank)]
    names = [_text(name) for name in net.input]
    layers = [_layer(each, net.state) for each in (*net.layers, *net.layer)]
    if not layers:
        raise MalformedError("it has no layers")
    return Net(
        _text(net.name), dict.fromkeys(names) | dict(zip(names, shapes, strict=False)), layers
    )


def _layer(layer: Any, state: Any) -> Layer:
    if not layer.type:
        raise MalformedError(f"layer {_text(layer.name)!r} has no type")
    if isinstance(layer.type, int):
        op, names, rates = layer.Type.Name(layer.type), layer.param, list(layer.blobs_lr)
    else:
        op, names = _text(layer.type), [each.name for each in layer.param]
        rates = [each.lr_mult if each.HasField("lr_mult") else 1 for each in layer.param]
    return Layer(
        name=_text(layer.name),
        type=op,
        bottoms=[_text(each) for each in layer.bottom],
        tops=[_text(each) for each in layer.top],
        settings=_settings(layer, ("_param", "loss_weight")),
        phases=[phase for phase in PHASES if _runs(layer, phase, state)],
        blobs=[
            (shape_of(each.shape.dim), False)
            if not each.HasField("num")
            else (shape_of([each.num, each.channels, each.height, each.width]), True)
            for each in layer.blobs
        ],
        shared_names=[_text(each) for each in names],
        learning_rates=rates,
    )


def _runs(layer: Any, phase: str, state: Any) -> bool:
    """Apply a layer's rules. Where the file names no stage, one that a solver may set is met."""

    def is_met(rule: Any, stages: set[bytes]) -> bool:
        return (
            (not rule.HasField("phase") or phase == ("TEST" if rule.phase else "TRAIN"))
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    if layer.include:
        return any(is_met(rule, set(state.stage or rule.stage)) for rule in layer.include)
    return not any(is_met(rule, set(state.stage)) for rule in layer.exclude)


def _settings(message: Any, endings: tuple[str, ...] = ("",)) -> dict[str, Attr]:
    """Return the fields with these endings. Those of a nested message count as its parent's."""
    found: dict[str, Attr] = {}
    for field, value in message.ListFields():
        if not field.name.endswith(endings):
            continue
        if isinstance(value, Message) and field.name != "shape":
            found |= _settings(value)
        elif field.enum_type:
            found[field.name] = field.enum_type.values_by_number[value].name
        else:
            found[field.name] = _plain(value)
    return found


def _plain(value: Any) -> Attr:
    match value:
        case bytes():
            return _text(value)
        case float():
            return float(f"{value:.7g}")  # As it was written, before it became a `float32`.
        case int():
            return value
    return tuple(map(_plain, getattr(value, "dim", value)))


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
