"""The one check that a framework is new enough."""

from __future__ import annotations

import re

from exporter.errors import MissingDependencyError


def require_version(
    package_name: str, installed: str, floor: str, *, for_files: bool = False
) -> None:
    """Refuse a package that is older than `floor`. Previews and local builds of `floor` pass.

    So does a build from source that has no number, or calls itself 0.0.0.
    """
    if is_older(installed, floor):
        otherwise = "" if for_files else ", or save the model to a file and export that"
        raise MissingDependencyError(
            f"{package_name} {installed} is installed, and tbexport needs {package_name} {floor} "
            f"or later. Upgrade {package_name}{otherwise}."
        )


def is_older(installed: str, floor: str) -> bool:
    """Tell whether a version is known to come before another."""
    return any(release := _release(installed)) and release < _release(floor)


def _release(version: str) -> tuple[int, ...]:
    """Return (2, 4, 0) for `2.4`, `2.4.0a0+git12` and the like, and () for no number at all."""
    match = re.match(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?", version)
    return tuple(map(int, match.groups("0"))) if match else ()
