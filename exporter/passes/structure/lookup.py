"""Finds scopes of a structure by the names that a user gives."""

from __future__ import annotations

import re
from difflib import get_close_matches

from exporter.errors import UsageError
from exporter.passes.boxes.tree import FOUND, Box
from exporter.passes.structure.finding import Structure

_SEPARATORS = re.compile(r"[./]+")


def find_scopes(structure: Structure, name: str) -> list[Box]:
    """Return the scopes of a path, whose parts are joined by slashes or by dots.

    It may leave out the scopes that we found, and its start if the rest is unambiguous.
    """
    wanted = plain_path(name)
    paths = {box: path for path, box in structure.walk() if path}
    spellings = {
        box: {plain_path("/".join(path))} | {plain_path("/".join((*_own(path[:-1]), path[-1])))}
        for box, path in paths.items()
    }
    found = [box for box, names in spellings.items() if wanted in names]
    if not found:
        found = [box for box, names in spellings.items() if any(x.endswith(wanted) for x in names)]
        # A list whose items take turns with others has become `up.0`, `up.1`, ...
        items = [
            b
            for b, path in paths.items()
            if plain_path("/".join(path).rpartition(".")[0]) == wanted
        ]
        if items and not found:
            return items
    if len(found) == 1:
        return found
    known = ["/".join(paths[box]) for box in found or paths]
    near = known if found else get_close_matches(name[:200], known[:5000], cutoff=0.5)
    advice = (
        f"Did you mean {' or '.join(map(repr, near[:3]))}?" if near else "`summary` lists them."
    )
    problem = "Several scopes are named" if found else "There is no scope"
    raise UsageError(f"{problem} {name!r}. {advice}")


def _own(path: tuple[str, ...]) -> list[str]:
    return [part for part in path if not part.startswith(FOUND)]


def plain_path(path: str) -> str:
    """Return one spelling for a path, whether slashes or dots join its parts."""
    return _SEPARATORS.sub("/", f"/{path}").rstrip("/") or "/"
