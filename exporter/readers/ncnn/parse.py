"""From a `.param` to its layers. A line is: type, name, two counts, the blobs, the settings."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Tensor
from exporter.ir.attrs import Attr
from exporter.readers.ncnn import MAGIC
from exporter.readers.ncnn.settings import named
from exporter.readers.toolkit.layers import number_or_text

_TOKEN = re.compile(r'(?:[^\s"]|"[^"]*+"|")++')
_HEADER = re.compile(rf"\s*{MAGIC}\s+([0-9]{{1,9}})\s+[0-9]+")
_COUNT = re.compile("[0-9]{1,9}")
_FIRST_ARRAY_KEY = -23300
_WORDS: dict[str, Attr] = {"True": True, "False": False, "None": None}
_DTYPES = {
    f"{kind[0]}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}
_DTYPES |= {"bf16": "bfloat16", "bool": "bool", "c64": "complex64", "c128": "complex128"}


@dataclass(frozen=True, slots=True)
class Layer:
    """One line. Only pnnx's own files state the types of weights and blobs."""

    type: str
    name: str
    bottoms: list[str]
    tops: list[str]
    settings: dict[str, Attr] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)
    blobs: dict[str, Tensor] = field(default_factory=dict)
    ports: list[tuple[str, str]] = field(default_factory=list)
    """The arguments that are inputs, in their order, each with its blob."""


def parse(text: str) -> tuple[list[Layer], int]:
    """Return the layers, and how many the header promises."""
    if not (header := _HEADER.match(text)):
        raise MalformedError(f"it does not start with {MAGIC} and the numbers of layers and blobs")
    lines = list(filter(str.strip, text[header.end() :].splitlines()))
    limits.NODES.check(len(lines))
    promised = int(header[1])
    if not lines or (len(lines) < promised and not text.endswith("\n")):
        raise MalformedError(f"it ends after {len(lines)} of its {promised} layers")
    return [_layer(line) for line in lines], promised


def _layer(line: str) -> Layer:
    tokens = _TOKEN.findall(line)
    if len(tokens) < 4 or not all(map(_COUNT.fullmatch, tokens[2:4])):
        raise MalformedError(f"{line[:60]!r} is not a layer")
    tops = 4 + int(tokens[2])
    end = tops + int(tokens[3])
    if end > len(tokens):
        raise MalformedError(f"layer {tokens[1]!r} names too few blobs")
    layer = Layer(tokens[0], tokens[1], tokens[4:tops], tokens[tops:end])
    for token in tokens[end:]:
        spelled, _, text = token.partition("=")
        match number_or_text(spelled):
            case int(key) if key <= _FIRST_ARRAY_KEY:  # Its length comes first.
                layer.settings.update([named(layer.type, _FIRST_ARRAY_KEY - key, _items(text)[1:])])
            case int(key):
                layer.settings.update([named(layer.type, key, _value(text))])
            case _ if spelled.startswith(("@", "#")):
                (layer.weights if spelled[0] == "@" else layer.blobs)[spelled[1:]] = _tensor(text)
            case _ if spelled.startswith("$"):
                layer.ports.append((spelled[1:], text))
            case _:
                layer.settings[spelled] = _value(text)
    return layer


def _items(text: str) -> tuple[Attr, ...]:
    return tuple(number_or_text(each) for each in text.split(",") if each)


def _value(text: str) -> Attr:
    items = _items(text.strip("()[]"))
    if any(isinstance(each, str) for each in items):
        return _WORDS.get(text, text.strip('"'))
    return items[0] if len(items) == 1 and "," not in text and text[0] not in "([" else items


def _tensor(text: str) -> Tensor:
    """Read pnnx's `(1,3,?,?)f32`."""
    sizes, _, dtype = text.removeprefix("(").partition(")")
    shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in _items(sizes))
    return Tensor(_DTYPES.get(dtype), shape)
