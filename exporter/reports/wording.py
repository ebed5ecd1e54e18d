"""How all reports spell figures and names."""

from __future__ import annotations

from exporter.ir.text import printable

_LONGEST_CELL = 60
_PREFIXES = ("k", "M", "G", "T", "P", "E")


def rounded(amount: int, measure: str) -> str:
    """Spell an amount to three digits, as `4.09 G` or `102 MB`."""
    scaled, prefix = float(amount), ""
    for larger in _PREFIXES:
        if scaled >= 999.5:
            scaled, prefix = scaled / 1000, larger
    unit = "B" if measure.endswith("bytes") else ""
    return f"{scaled:.3g} {prefix}{unit}".rstrip()


def percent(share: float) -> str:
    """Spell a share that is more than nothing."""
    return f"{share:.0%}" if share >= 0.005 else "<1%"


def cell(text: str, longest: int = _LONGEST_CELL) -> str:
    """Return text that is safe to print, without its middle if it is long."""
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest // 2]}...{text[-longest // 2 + 3 :]}"


def counted(count: int, noun: str) -> str:
    """Spell a number of things: `1 layer`, `2 layers`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def shortened(noun: str) -> str:
    """Say where to find what a long report leaves out."""
    return f"This is shortened. --json and to_dict() list every {noun}."
