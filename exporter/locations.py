"""Paths and URLs, turned into a file system and a path on it."""

from __future__ import annotations

import os
from pathlib import Path

import fsspec
from fsspec.core import url_to_fs

from exporter.errors import MissingDependencyError, UsageError


def locate(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system that holds a path or URL, and the path there."""
    try:
        # fsspec would read `::` in a plain path as a chain of URLs.
        filesystem, path = (
            url_to_fs(location)
            if "://" in location
            else (local := fsspec.filesystem("file"), local._strip_protocol(location))
        )
    except ImportError as error:
        raise MissingDependencyError(f"Cannot open {location}: {error}") from error
    except (ValueError, OSError) as error:
        raise UsageError(f"Cannot open {location}: {error}. Check the URL.") from error
    return filesystem, path


def refuse_link_out(data: str | None, model: str | None) -> None:
    """Refuse a local file of weights that a link takes out of the folder of the model's file.

    That file may be a link itself, as in Hugging Face's cache. Where it leads counts as well.
    """
    if data and model:
        folders = os.path.realpath(os.path.dirname(model)), os.path.dirname(os.path.realpath(model))
        if not any(map(Path(os.path.realpath(data)).is_relative_to, folders)):
            raise UsageError(
                f"{data!r} is a link that leads out of the model's folder, so we do not read it. "
                "If you trust it, put the file itself there."
            )
