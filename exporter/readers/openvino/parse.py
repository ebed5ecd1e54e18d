"""From the XML of any version of the IR to plain records."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Attr, DTypeAttr, Shape
from exporter.ir.tensors import shape_of

_WHOLE = re.compile(r"[-+]?\d{1,20}")
_REAL = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)
_NUMERIC_TYPE = re.compile(r"(fp|bf|f|i|u)(\d{1,2})")
_TYPE_FAMILIES = {"fp": "float", "f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_OTHER_TYPES = {
    "boolean": "bool",
    "bin": "uint1",
    "f4e2m1": "float4_e2m1fn",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    **dict.fromkeys(("", "dynamic", "mixed", "undefined", "unspecified")),
}
_BODIES = {"body": "port_map", "then_body": "then_port_map", "else_body": "else_port_map"}

End = tuple[int, int | None]
"""A layer's id, and that of one of its ports unless the layer is a `Parameter` or a `Result`."""


class Port(NamedTuple):
    """An output. One that lists no sizes is a scalar, or has an unknown rank."""

    dtype: str | None
    shape: Shape
    name: str | None


class Blob(NamedTuple):
    """Where a tensor lies in the `.bin` file."""

    dtype: str | None
    offset: int
    size: int


class Link(NamedTuple):
    """Joins a port of a layer to a place in its body. That of a loop's counter or test is -1."""

    port: int
    inner: End
    settings: dict[str, Attr]


@dataclass(frozen=True, slots=True)
class Layer:
    """One `<layer>`."""

    name: str
    type: str
    settings: dict[str, Attr]
    inputs: list[int]
    outputs: dict[int, Port]
    blobs: dict[str, Blob]
    bodies: dict[str, Net]


@dataclass(frozen=True, slots=True)
class Net:
    """The model, or a body with what joins it to its layer."""

    name: str
    layers: dict[int, Layer]
    sources: dict[End, End]
    """The output that feeds each input port."""
    inputs: list[Link]
    outputs: list[Link]
    back_edges: dict[End, End]


class _WithoutEntities(TreeBuilder):
    def doctype(self, *_: object) -> None:
        """Stop before any entity is declared."""
        raise MalformedError("it has a DOCTYPE, which OpenVINO never writes")


def parse(text: str) -> Net:
    """Return the model in a file's text."""
    parser = XMLParser(target=_WithoutEntities())
    try:
        parser.feed(text.lstrip())
        root = parser.close()
    except ParseError as error:
        raise MalformedError(str(error)) from error
    return _net(root, Element(""), [], 0)


def _net(element: Element, port_map: Element, back_edges: list[Element], depth: int) -> Net:
    limits.NESTING.check(depth)
    listed = element.findall("layers/layer")
    limits.NODES.check(len(listed))
    layers = {_whole(each, "id"): _layer(each, depth) for each in listed}
    if not layers or len(layers) != len(listed):
        raise MalformedError("two layers have the same id" if layers else "it has no layers")
    return Net(
        element.get("name", ""),
        layers,
        dict(map(_edge, element.iterfind("edges/edge"))),
        [_link(each) for each in port_map.findall("input")],
        [_link(each) for each in port_map.findall("output")],
        dict(map(_edge, back_edges)),
    )


def _edge(edge: Element) -> tuple[End, End]:
    return _end(edge, "to-layer", "to-port"), _end(edge, "from-layer", "from-port")


def _end(element: Element, layer: str, port: str) -> End:
    return _whole(element, layer), _whole(element, port) if port in element.attrib else None


def _link(element: Element) -> Link:
    settings = {key: text for key, text in element.items() if not key.endswith("_id")}
    inner = _end(element, "internal_layer_id", "internal_port_id")
    return Link(_whole(element, "external_port_id"), inner, _settings(settings))


def _layer(element: Element, depth: int) -> Layer:
    name, precision = element.get("name", ""), element.get("precision", "")
    if not element.get("type"):
        raise MalformedError(f"layer {name!r} has no type")
    data = {key: text for key, text in element.items() if key == "version"}
    for child in element:
        if child.tag.endswith("data"):  # The first versions have `convolution_data` and so on.
            data |= child.attrib
    outputs = {
        _whole(port, "id"): _port(port, data.get("element_type", precision))
        for port in element.iterfind("output/port")
    }
    stored = (each for each in (*element, *element.iterfind("blobs/*")) if "offset" in each.attrib)
    blobs = {
        each.tag: Blob(
            dtype_of(each.get("precision", precision)), _whole(each, "offset"), _whole(each, "size")
        )
        for each in stored
        if element.get("type") == "Const" or not each.tag.endswith("data")
    }
    bodies = {
        child.tag: _net(
            child,
            next(element.iterfind(_BODIES[child.tag]), Element("")),
            element.findall("back_edges/edge"),
            depth + 1,
        )
        for child in element
        if child.tag in _BODIES
    }
    inputs = sorted(_whole(port, "id") for port in element.iterfind("input/port"))
    return Layer(name, element.attrib["type"], _settings(data), inputs, outputs, blobs, bodies)


def _port(port: Element, precision: str) -> Port:
    sizes = [_number(dim.text, "a size") for dim in port.findall("dim")]
    name = re.split(r"(?<!\\),", port.get("names", ""))[0].replace("\\,", ",")
    return Port(dtype_of(port.get("precision", precision)), shape_of(sizes), name or None)


def dtype_of(precision: str) -> str | None:
    """Return the dtype for either of the IR's spellings, such as `FP16` and `f16`."""
    name = precision.lower()
    if numeric := _NUMERIC_TYPE.fullmatch(name):
        return _TYPE_FAMILIES[numeric[1]] + numeric[2]
    return _OTHER_TYPES.get(name, name)


def _settings(data: Mapping[str, str]) -> dict[str, Attr]:
    return {key: _setting(key, text.strip()) for key, text in data.items()}


def _setting(key: str, text: str) -> Attr:
    if key.endswith(("element_type", "destination_type", "output_type", "variable_type")):
        return DTypeAttr(dtype_of(text) or text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    parts = [part.strip() for part in text.split(",")] if text else []
    if key.endswith("_id") or not all(map(_REAL.fullmatch, parts)):
        return text
    numbers = tuple(int(part) if _WHOLE.fullmatch(part) else float(part) for part in parts)
    return numbers[0] if len(numbers) == 1 else numbers


def _whole(element: Element, key: str) -> int:
    return _number(element.get(key), f"the {key} of a <{element.tag}>")


def _number(text: str | None, what: str) -> int:
    if text is None or not _WHOLE.fullmatch(text.strip()) or abs(int(text)) >= 1 << 63:
        raise MalformedError(f"{what} is not a whole number")
    return int(text)
