"""Users' text, made safe and short enough to show."""

from collections.abc import Sequence


def printable(text: str) -> str:
    r"""Spell out control characters, as `\x1b` or `\n`, and leave every script as it is."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def list_some(items: Sequence[str], most: int = 3) -> str:
    """Spell a list of any length briefly: `a, b, c and 9 more`."""
    listed = ", ".join(items[:most])
    return f"{listed} and {len(items) - most:,} more" if len(items) > most else listed


def name_some(names: Sequence[str]) -> str:
    """Do the same for names, each in quotes."""
    return list_some([repr(name) for name in names])
