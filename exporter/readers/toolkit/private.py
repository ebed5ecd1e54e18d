"""A framework's private names, which any release may take away.

Only a reader's `compat.py` declares them. Each is looked up when it is first used, so one that has
gone stops just the feature that needs it, with a message that says so.
"""

from __future__ import annotations

import pkgutil
import sys
from typing import Any

from exporter.errors import UnsupportedVersionError

_ABSENT: Any = object()


class Private:
    """A private function, class or value, such as `torch._C._DisableAutocast`.

    `purpose` ends the sentence "tbexport needs it to ...". Further paths are where other releases
    keep the same thing. The object is true if the installed release has it.
    """

    def __init__(self, purpose: str, *paths: str) -> None:
        self.purpose, self.paths = purpose, paths
        self._found: Any = None

    def get(self) -> Any:
        """Return the thing itself."""
        if not self:
            raise self.missing()
        return self._found

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function or class."""
        return self.get()(*args, **kwargs)

    def __bool__(self) -> bool:
        if self._found is None:
            found = (each for each in map(_resolve, self.paths) if each is not _ABSENT)
            self._found = next(found, _ABSENT)
        return self._found is not _ABSENT

    def target(self) -> tuple[Any, str]:
        """Return the module and the name of a function whose path is `module:name`, to patch it."""
        self.get()
        module, _, name = next(x for x in self.paths if _resolve(x) is not _ABSENT).partition(":")
        return sys.modules[module], name

    def missing(self) -> UnsupportedVersionError:
        """Return the error for a release that lacks it."""
        return _missing(self.paths[0], self.purpose)


class PrivateMember:
    """A private attribute or method of a framework's objects, such as `torch.Tensor._version`."""

    def __init__(self, purpose: str, path: str) -> None:
        self.purpose, self.path, self.name = purpose, path, path.rpartition(".")[2]

    def of(self, owner: Any, default: Any = _ABSENT) -> Any:
        """Return an object's member. Without a default, one that is missing is an error."""
        if (found := getattr(owner, self.name, default)) is _ABSENT:
            raise _missing(self.path, self.purpose)
        return found

    def target(self, owner: Any) -> tuple[Any, str]:
        """Return a class and the name of its method, to patch it."""
        self.of(owner)
        return owner, self.name


def _resolve(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return _ABSENT


def _missing(path: str, purpose: str) -> UnsupportedVersionError:
    package = path.partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", "as installed")
    return UnsupportedVersionError(
        f"{package} {version} has no {path.replace(':', '.')}, and tbexport needs it to {purpose}. "
        f"Upgrade tbexport, or use a release of {package} that its table of versions lists."
    )
