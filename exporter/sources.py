"""Where a node's code is, in words that can be shared: never an absolute path."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import NamedTuple
from urllib.parse import quote, urlsplit

_INSTALLED = re.compile(r"(.*/)?(site|dist)-packages/")
_SOURCE_FILE = re.compile(r"""(?<![^\s"'(=])(?:/|[A-Za-z]:\\)[^\s"']{1,1000}\.py\b""")


class Source(NamedTuple):
    """A line of code."""

    path: str
    line: str
    is_installed: bool
    """Whether the file is a library's, and not in the user's project."""

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path

    def link(self, template: str | None) -> str | None:
        """Return its address, given one with `{path}` and `{line}` in it."""
        return template and template.replace("{line}", self.line).replace(
            "{path}", quote(self.path)
        )


def model_names(*models: object) -> list[str]:
    """Return what to call some models: a file by its name, with its folder if others share that."""
    paths = []
    for model in models:
        if isinstance(model, str | os.PathLike):
            text = os.fsdecode(model)
            text = urlsplit(text).path if "://" in text else os.path.abspath(text)
        else:
            names = (getattr(model, key, None) for key in ("name", "__name__"))
            text = next((x for x in names if x and isinstance(x, str)), type(model).__name__)
        paths.append(PurePath(without_own_paths(text)).parts)
    depth = 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return [PurePath(*path[-depth:]).as_posix() for path in paths]


def locate_source(source: str) -> Source:
    """Return a `file:line` with its path from the root of its package, repository or folder."""
    file, _, line = source.replace("\\", "/").rpartition(":")
    if not line.isdecimal():
        file, line = source.replace("\\", "/"), ""
    if installed := _INSTALLED.match(file):
        return Source(file[installed.end() :], line, is_installed=True)
    return Source(_relative(file, os.getcwd()), line, is_installed=False)


def shareable_source(source: str) -> str:
    """Return a `file:line` that `locate_source` takes for the same on any machine."""
    located = locate_source(source)
    return f"site-packages/{located}" if located.is_installed else str(located)


def without_own_paths(text: str) -> str:
    """Return a setting or a message with relative source files, and `~` for the home directory."""
    if "/" not in text and "\\" not in text:
        return text
    text = _SOURCE_FILE.sub(lambda file: str(locate_source(file[0])), text)
    home = r"[/\\]+".join(map(re.escape, re.split(r"[/\\]", os.path.expanduser("~").rstrip("/"))))
    return re.sub(rf"(?<![\w.]){home}(?![\w-])", "~", text) if home else text


@lru_cache(maxsize=1024)
def _relative(file: str, working_directory: str) -> str:
    if PureWindowsPath(file).drive and not os.path.isabs(file):  # It was saved on Windows.
        return PurePosixPath(file).name
    if not os.path.isabs(file) and ".." not in PurePosixPath(file).parts:
        return file
    path, home = (
        Path(os.path.normpath(Path(working_directory, file))),
        Path(os.path.expanduser("~")),
    )
    repositories = (each for each in path.parents if os.path.exists(each / ".git"))
    for root in (next(repositories, None), Path(working_directory)):
        # From above the home directory, the path would show it.
        if root and path.is_relative_to(root) and root not in home.parents:
            return path.relative_to(root).as_posix()
    return PurePosixPath(file).name
