"""FlatBuffers check nothing, so every length is checked here before it is believed."""

from __future__ import annotations

from typing import Any

from exporter import limits


class Vectors:
    """Reads a file's vectors and strings, up to as many items in all as the file has bytes.

    Tables can point at each other's vectors, so a small file could otherwise unfold without end.
    Damage raises `ValueError`.
    """

    def __init__(self, size: int) -> None:
        self._left = size

    def items(self, table: Any, field: str) -> list[Any]:
        """Return the numbers or tables in a vector."""
        length = getattr(table, f"{field}Length")()
        self._spend(length)
        item = getattr(table, field)
        if length > limits.NODES.most:
            item(length - 1)  # Raises if the length is only damage.
            limits.NODES.check(length)
        return [item(index) for index in range(length)]

    def text(self, data: bytes | None) -> str:
        """Return a string field's content."""
        self._spend(len(data or b"") // 8)  # Equal strings are often stored once.
        return (data or b"").decode(errors="replace")

    def _spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise ValueError("its lists are longer than the file")


def pick(items: list[Any], index: int, what: str) -> Any:
    """Return the item that an index in the file refers to."""
    if not 0 <= index < len(items):
        raise ValueError(f"there is no {what} {index}")
    return items[index]


def enum_names(enum: type) -> dict[int, str]:
    """Return the name of each number in one of the schema's enumerations."""
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}
