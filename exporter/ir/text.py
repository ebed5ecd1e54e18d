"""Users' text, made safe to show."""


def printable(text: str) -> str:
    r"""Spell out control characters, as `\x1b` or `\n`, and leave every script as it is."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
