"""MLIR's types, attributes and locations, with the aliases by which a file may name them."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from exporter.ir import Attr, FunctionAttr, Tensor
from exporter.readers.hlo import syntax
from exporter.readers.hlo.literals import constant, dtype_named
from exporter.readers.hlo.program import UNKNOWN, Type
from exporter.readers.hlo.syntax import Group, Item, Items, at, group, spelled, split, word

_SHAPED = re.compile(r"(?:tensor|memref|vector)<((?:[\d?*]+x)*+)([^,]*?(?:<.*>)?)(?:,.*)?>")
_AXIS_LISTS = re.compile(r"\[([\w,?]*)\]x\[([\w,?]*)\]->\[([\w,?]*)\]")


class Location(NamedTuple):
    """An op's name in its framework, and the line that made it."""

    path: str = ""
    source: str | None = None


def text_of(token: str) -> str:
    """Return a string's text, or a symbol's name."""
    return syntax.unquoted(token.removeprefix("@"), hexadecimal=True)


def is_splat(items: Items) -> bool:
    """Tell `dense<0.0>` from a literal that lists its elements."""
    return bool(re.fullmatch(r'dense<[^\["]*\w\)?>', word(items, 0).replace(" ", "")))


def dim_labels(items: Items) -> str | None:
    """Spell a convolution's `[b, 0, f]x[0, i, o]->[b, 0, f]` as HLO does: `b0f_0io->b0f`."""
    found = _AXIS_LISTS.fullmatch(spelled(items))
    return found and "{}_{}->{}".format(*found.groups()).replace(",", "")


class Aliases:
    """Reads what a file writes in place, or defines once as `#name = ...` or `!name = ...`."""

    def __init__(self) -> None:
        self.definitions: dict[str, Items] = {}
        self._locations: dict[str, Location] = {}

    def type(self, items: Items) -> Type:
        """Read the type at the start of some items."""
        first = word(items, 0)
        if first in self.definitions:  # Taken as text, so that no alias can unfold without end.
            return _plain_type(spelled(self.definitions[first]))
        inside = group(items, 1, "<")
        if first == "tuple" and inside is not None:
            return tuple(map(self.type, split(inside)))
        if inside is None:
            return _plain_type(first) if first else UNKNOWN
        text = spelled(items[:2])
        return _plain_type(re.sub(r"![\w.$]+", self._expanded, text))

    def _expanded(self, alias: re.Match[str]) -> str:
        return spelled(self.definitions.get(alias[0], [alias[0]])[:2])

    def types(self, items: Items) -> list[Type]:
        """Read a list of types, which may be in parentheses."""
        listed = group(items, 0, "(")
        return [self.type(each) for each in split(items if listed is None else listed)]

    def dictionary(self, items: Items) -> dict[str, Attr]:
        """Read `key = value, ...`. Each field of a structure is an attribute of its own."""
        attrs: dict[str, Attr] = {}
        for entry in split(items):
            key, value = text_of(word(entry, 0)), entry[2:]
            fields = group(value, word(value, 0).startswith("#"), "<")
            if fields and (labels := dim_labels(fields)):
                attrs["dim_labels"] = labels
            elif fields and at(fields, 1) == "=":
                attrs |= self.dictionary(fields)
            elif (nested := group(value, 0, "{")) is not None:
                attrs |= {f"{key}.{name}": each for name, each in self.dictionary(nested).items()}
            elif word(value, 0).startswith("dense") and key != "value":
                attrs[key] = _rows(self.value(value))
            else:
                attrs[key] = self.value(value) if value else True
        return attrs

    def value(self, items: Items) -> Attr:
        """Read one attribute."""
        match items:
            case [str(text), *_, ":", _] | [str(text), *_, ":", _, _] if text.startswith("dense"):
                type = self.type(items[list(items).index(":") + 1 :])
                words = re.findall(r'"|[^\s,\[\]()]+', text[len("dense<") : -1])
                return constant(type, words) if isinstance(type, Tensor) else None
            case [str(text)] | [str(text), ":", _]:
                if text.startswith("@"):
                    return FunctionAttr(text_of(text))
                return syntax.shortened(text_of(text)) if text[0] == '"' else syntax.scalar(text)
            case [Group(bracket="[") as listed]:
                return tuple(map(self.value, split(listed)))
            case ["array", Group() as listed]:
                return tuple(map(self.value, split(listed[2:])))
            case [str(text), Group([str(), str(member)])] if text.startswith("#"):
                return member
        return syntax.shortened(spelled(items))

    def location(self, items: Items) -> Location:
        """Read what is in a `loc(...)`: the outermost name, and the innermost line of the user."""
        match items:
            case [str(alias)] if alias.startswith("#"):
                if alias not in self._locations:
                    self._locations[alias] = Location()  # An alias may be defined by itself.
                    inside = group(self.definitions.get(alias, ()), 1, "(")
                    self._locations[alias] = self.location(inside or ())
                return self._locations[alias]
            case [str(filename), ":", str(line), *_]:
                return Location(source=f"{text_of(filename)}:{line}")
            case [str(name), *rest] if name.startswith('"'):
                inner = self.location(group(rest, 0, "(") or ())
                # A name that ends in a colon is only the op's type.
                return inner if name.endswith(':"') else inner._replace(path=text_of(name))
            case ["callsite", Group() as calls] if "at" in calls:
                middle = calls.index("at")
                return self._merged([calls[:middle], calls[middle + 1 :]])
            case ["fused", *_, Group(bracket="[") as parts]:
                return self._merged(split(parts))
        return Location()

    def _merged(self, parts: list[list[Item]]) -> Location:
        found = list(map(self.location, parts))
        sources = [each.source for each in found if each.source]
        source = min(sources, key=lambda each: "-packages" in each, default=None)
        return Location(next((each.path for each in found if each.path), ""), source)


@lru_cache(maxsize=4096)
def _plain_type(text: str) -> Tensor:
    text = "".join(text.split())
    if not (found := _SHAPED.fullmatch(text)):
        return Tensor(dtype_named(text.partition("<")[0]), ())
    sizes = found[1].split("x")[:-1]
    return Tensor(dtype_named(found[2]), None if "*" in sizes else tuple(map(syntax.size, sizes)))


def _rows(attr: Attr) -> Attr:
    """Return a setting that is written as a vector or a matrix as lists."""
    match attr:
        case Tensor(_, (_,), tuple(values)):
            return values
        case Tensor(_, (_, int(width)), tuple(values)) if width:
            return tuple(values[start : start + width] for start in range(0, len(values), width))
    return attr
