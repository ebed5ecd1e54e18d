"""The statistics of a run in words and cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from exporter.analysis.costs.tree import Row
from exporter.analysis.values import figures_of, result_of, weights_of
from exporter.ir import Node, Statistics

_TITLES = {
    "min": "Min",
    "max": "Max",
    "mean": "Mean",
    "std": "Std",
    "zeros": "Zeros",
    "non_finite": "Not finite",
}
HEADER = ["Scope", "Problem", *_TITLES.values(), "Gradient", "Weight std", "Weight gradient"]


def spell_figures(found: Statistics) -> dict[str, str]:
    """Spell each figure that a tensor has. A share of nothing is left out."""
    spelled = {name: f"{x + 0.0:.3g}" for name, x in figures_of(found).items() if x is not None}
    del spelled["zeros"], spelled["non_finite"]
    shares = {"zeros": found.zero_share, "non_finite": found.non_finite_share}
    return spelled | {name: _share(share) for name, share in shares.items() if share}


def describe_statistics(found: Statistics) -> str:
    """Spell a tensor's figures in one line."""
    figures = spell_figures(found).items()
    return ", ".join(f"{_TITLES.get(name, name).lower()} {text}" for name, text in figures)


def spell_norm(found: Statistics | None) -> str:
    """Spell a gradient's size."""
    return "" if found is None else "not finite" if found.non_finite_share else f"{found.norm:.3g}"


def _share(share: float) -> str:
    """Never round to none or to all: those mean something else."""
    return "<1%" if share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def value_cells(nodes: Sequence[Node]) -> list[str]:
    """Return the cells of a row after its name."""
    result, (weights, their_gradients) = result_of(nodes), weights_of(nodes)
    figures = spell_figures(result.statistics) if result and result.statistics else {}
    return [
        ", ".join(dict.fromkeys(node.mark for node in nodes if node.mark)),
        *(figures.get(name, "") for name in _TITLES),
        spell_norm(result.gradient if result else None),
        spell_figures(weights).get("std", "") if weights else "",
        spell_norm(their_gradients),
    ]


def value_data(row: Row) -> dict[str, Any]:
    """Return a row's statistics as plain data. What was not measured is left out."""
    result, (weights, their_gradients) = result_of(row.nodes), weights_of(row.nodes)
    found = {
        "values": result and result.statistics,
        "gradient": result and result.gradient,
        "weight_values": weights,
        "weight_gradient": their_gradients,
    }
    return {name: figures_of(each) for name, each in found.items() if each}
