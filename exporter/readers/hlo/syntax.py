"""From text to tokens, nested by their brackets. Both forms start so, and ignore line ends."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TypeAlias

from exporter import limits
from exporter.errors import MalformedError
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.long_literals import shortened_text

STRING = r'"(?:[^"\\]++|\\.)*+"?'
ELIDED = "..."

Item: TypeAlias = "str | Group"
Items: TypeAlias = Sequence[Item]

_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_LONGEST_LITERAL, _CHUNK = 1 << 12, 1 << 20
_LONG_LITERAL = re.compile(
    rf"(dense<)[^<>]{{{_LONGEST_LITERAL}}}|(constant\()(?=\{{)[^()]{{{_LONGEST_LITERAL}}}"
    rf'|("0x)[0-9A-Fa-f]{{{_LONGEST_LITERAL}}}'
)
_LITERAL_ENDS = {"dense<": ">", "constant(": ")", '"0x': '"'}
_LONGEST_ATTRIBUTE = 1000
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_INTEGER = re.compile(r"[-+]?\d{1,20}")
_FLOAT = re.compile(r"[-+]?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|inf|nan)")


class Group(list["Item"]):
    """What stands between two brackets."""

    __slots__ = ("bracket",)

    def __init__(self, bracket: str, items: Iterable[Item] = ()) -> None:
        super().__init__(items)
        self.bracket = bracket


def parse_brackets(file: ModelFile, token: re.Pattern[str], brackets: str) -> Group:
    """Return a file's tokens. Those that `token` does not capture are comments."""
    current, outer = Group(""), list[Group]()
    openers, closers = set(brackets), {_CLOSERS[each] for each in brackets}
    for found in token.finditer(shortened_text(file, _short_pieces)):
        text = found[1]
        if text in openers:
            outer.append(current)
            limits.NESTING.check(len(outer), str(file))
            current.append(current := Group(text))
        elif text in closers:
            if text != _CLOSERS.get(current.bracket):
                line = found.string.count("\n", 0, found.start()) + 1
                raise MalformedError(f"nothing opens the {text!r} near line {line}")
            current = outer.pop()
        elif text:
            current.append(text)
    if outer:
        raise MalformedError(f"a {current.bracket!r} is never closed")
    return current


def _short_pieces(stream: IO[str]) -> Iterator[str]:
    """Yield the text with three dots for each long literal, which is never held in memory."""
    text, end = "", ""
    while chunk := stream.read(_CHUNK):
        text, start = text + chunk, 0
        while True:
            if end and (start := text.find(end, start)) < 0:
                start = len(text)
                break
            if not (found := _LONG_LITERAL.search(text, start)):
                end = ""
                break
            opening = found[found.lastindex or 0]
            yield text[start : found.start()] + opening + ELIDED
            start, end = found.end(), _LITERAL_ENDS[opening]
        undecided = max(start, len(text) - 2 * _LONGEST_LITERAL)
        yield text[start:undecided]
        text = text[undecided:]
    yield text


def at(items: Items, index: int) -> Item:
    """Return an item, or an empty token beyond either end."""
    return items[index] if 0 <= index < len(items) else ""


def word(items: Items, index: int) -> str:
    """Return a token. It is empty if there is none at that place."""
    found = at(items, index)
    return found if isinstance(found, str) else ""


def group(items: Items, index: int, bracket: str) -> Group | None:
    """Return the item at a place, if it is in such brackets."""
    found = at(items, index)
    return found if isinstance(found, Group) and found.bracket == bracket else None


def split(items: Items) -> list[list[Item]]:
    """Return the entries of a list with commas."""
    entries: list[list[Item]] = [[]]
    for item in items:
        if item == ",":
            entries.append([])
        else:
            entries[-1].append(item)
    return [entry for entry in entries if entry]


def tokens(items: Items) -> Iterator[str]:
    """Yield all tokens, those in brackets too."""
    for item in items:
        if isinstance(item, str):
            yield item
        else:
            yield from tokens(item)


def spelled(items: Items) -> str:
    """Return items as text again, with a space only between words."""
    parts: list[str] = []
    for item in items:
        if isinstance(item, Group):
            item = f"{item.bracket}{spelled(item)}{_CLOSERS[item.bracket]}"
        elif parts and item[0].isalnum() and (parts[-1][-1].isalnum() or parts[-1][-1] == '"'):
            parts.append(" ")
        parts.append(item)
    return "".join(parts)


def unquoted(token: str, hexadecimal: bool = False) -> str:
    """Return the text in a string. MLIR escapes a byte in `hexadecimal`, and HLO in octal."""
    text = token[1:-1] if token.startswith('"') else token
    if "\\" not in text:
        return text
    known = r"[0-9A-Fa-f]{2}|." if hexadecimal else r"[0-3][0-7]{2}|."

    def decoded(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        if len(code) > 1:
            return bytes([int(code, 16 if hexadecimal else 8)])
        return _ESCAPES.get(code, code)

    return re.sub(rf"\\({known})".encode(), decoded, text.encode()).decode(errors="replace")


def scalar(text: str) -> bool | int | float | str:
    """Return a number or a flag, or else the text, shortened if it is very long."""
    if text in ("true", "false"):
        return text == "true"
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else shortened(text)


def shortened(text: str) -> str:
    """Cut off an attribute that holds a whole program or table."""
    return text if len(text) <= _LONGEST_ATTRIBUTE else text[:_LONGEST_ATTRIBUTE] + ELIDED


def size(text: str) -> int | None:
    """Return the length of an axis, unless that is open."""
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None
