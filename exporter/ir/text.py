"""Users' text, made safe and short enough to show."""

from collections.abc import Collection, Sequence

from exporter.errors import UsageError


def printable(text: str) -> str:
    r"""Spell out control characters, as `\x1b` or `\n`, and leave every script as it is."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def list_some(items: Sequence[str], most: int = 3) -> str:
    """Spell a list of any length briefly: `a, b, c and 9 more`."""
    return " ".join([", ".join(items[:most]), *first_lines(items, most)[most:]])


def first_lines(lines: Sequence[str], most: int, indent: str = "") -> list[str]:
    """Return some lines and then, if there are others, one that says how many."""
    if len(lines) <= most:
        return list(lines)
    return [*lines[:most], f"{indent}and {len(lines) - most:,} more"]


def name_some(names: Sequence[str]) -> str:
    """Do the same for names, each in quotes."""
    return list_some([repr(name) for name in names])


def one_of(choices: Collection[str], value: object, subject: str) -> str:
    """Return the choice that a value names, in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise UsageError(f"{subject} must be one of {', '.join(choices)}, not {repr(value)[:40]}.")
