"""From Darknet's sections to the graph. Most layers read the one before them."""

from __future__ import annotations

from exporter.errors import MalformedError
from exporter.ir import Graph, Shape, Value
from exporter.readers.darknet.ops import HEADS, TABLE, weights_of
from exporter.readers.darknet.parse import Section, parse
from exporter.readers.toolkit import ModelFile, Request, infer_shapes
from exporter.readers.toolkit.layers import OUTPUTS, LayerBuilder


def read(file: ModelFile, request: Request) -> Graph:
    """Read a network, with a batch of 1. Each layer is named by its type and Darknet's index."""
    net, *sections = parse(file.text(errors="replace"))
    builder = LayerBuilder(file.name)
    previous = builder.input("input", "float32", _input_shape(net))
    previous.producer.attrs = net.settings
    values: list[Value] = []
    owners: list[int] = []
    for index, section in enumerate(sections):
        key = section.type.lower()
        inputs = [
            values[at] for at in _indices(section, "layers" if key == "route" else "from", index)
        ]
        if key != "route" and not key.startswith("implicit"):
            inputs.insert(0, previous)
        owners.append(next((owners[at] for at in _indices(section, "share_index", index)), index))
        weights = [
            each._replace(shared_as=(owners[index], each.name))
            for each in weights_of(key, section.settings)
        ]
        name = f"{section.type}_{index}"
        node = builder.layer(section.type, name, (), inputs, section.settings, weights)
        previous = node.add_output("float32", name=name)
        values.append(previous)
    for value in values:
        if value is previous or value.producer.op.lower() in HEADS:
            builder.output(value.name or "", value, OUTPUTS)
    infer_shapes(builder.graph, TABLE, request)
    return builder.graph


def _input_shape(net: Section) -> Shape:
    found = [net.settings.get(name) for name in ("channels", "height", "width", "inputs")]
    *image, flat = (size if isinstance(size, int) and size > 0 else None for size in found)
    return (1, flat) if flat and None in image else (1, *image) if any(image) else None


def _indices(section: Section, key: str, index: int) -> list[int]:
    """Return the earlier layers that a setting names. A negative number counts back."""
    given = section.settings.get(key, ())
    indices = []
    for each in given if isinstance(given, tuple) else (given,):
        if not isinstance(each, int) or not -index <= each < index:
            raise MalformedError(f"{key}={each!r} of layer {index} is not an earlier layer")
        indices.append(each % index)
    if not indices and key != "share_index" and section.type.lower() in ("route", "shortcut"):
        raise MalformedError(f"layer {index}, a [{section.type}], lacks {key}=")
    return indices
