"""Leaves out the bookkeeping that libraries trace and never use."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from exporter.readers.jax.compat import Var


def without_dead_code(jaxpr: Any, weights: Collection[Any]) -> list[Any]:
    """Return the equations, less those that neither follow from an input nor lead anywhere.

    Linen's `scan` leaves such a copy of its body's work on weights, and NNX counts its keys.
    """
    fed = set(jaxpr.invars).difference(weights)
    for equation in jaxpr.eqns:
        if not fed.isdisjoint(_variables(equation.invars)):
            fed.update(equation.outvars)
    needed = fed.union(_variables(jaxpr.outvars))
    kept = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not needed.isdisjoint(equation.outvars):
            needed.update(_variables(equation.invars))
            kept.append(equation)
    return kept[::-1]


def _variables(atoms: list[Any]) -> list[Any]:
    return [each for each in atoms if isinstance(each, Var)]
