"""How all reports spell figures and names."""

from __future__ import annotations

from collections.abc import Collection

from exporter.analysis.metrics import KINDS, SECONDS, Metric
from exporter.ir import Node
from exporter.ir.text import list_some, printable

_LONGEST_CELL = 60
_PREFIXES = ("k", "M", "G", "T", "P", "E")


def rounded(amount: float, measure: str) -> str:
    """Spell an amount to three digits, as `4.09 G` or `102 MB`."""
    scaled, prefix = float(amount), ""
    for larger in _PREFIXES:
        if scaled >= 999.5:
            scaled, prefix = scaled / 1000, larger
    unit = "B" if measure.endswith("bytes") else ""
    return f"{scaled:.3g} {prefix}{unit}".rstrip()


def duration(seconds: float) -> str:
    """Spell a time to three digits, as `4.43 ms`."""
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if seconds * scale >= 0.9995:
            return f"{seconds * scale:,.0f} s" if seconds > 999 else f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us" if seconds >= 1e-8 else "<0.01 us"


def brief(name: str, amount: float, is_whole: bool = True) -> str:
    """Spell a figure: `+` follows one that leaves something out, and nothing is blank."""
    if not amount:
        return "" if is_whole else "?"
    text = f"{amount:,}" if name in ("parameters", "trainable") else rounded(amount, name)
    text = duration(amount) if KINDS[name].unit == SECONDS else text
    return text if is_whole else f"{text}+"


def spell(metric: Metric, nodes: Collection[Node] | None = None) -> str:
    """Spell the figure of some nodes, or else of the whole model."""
    if not (overlay := metric.overlay):
        if nodes is None:
            return brief(metric.name, metric.total, not metric.unknown)
        return brief(metric.name, metric.among(nodes), metric.is_whole(nodes))
    nodes = overlay.entries_of if nodes is None else nodes
    if overlay.is_categorical:
        return cell(list_some(overlay.label(nodes), 2))
    amount = overlay.among(nodes)
    return format(amount, ",.0f" if abs(amount) > 9999 else ".4g") if overlay.inside(nodes) else ""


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
