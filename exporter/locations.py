"""Paths and URLs, turned into a file system and a path on it."""

from __future__ import annotations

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
