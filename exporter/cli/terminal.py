"""Messages and progress. Text from a model reaches the terminal as text, never as commands."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from exporter.errors import ExportError, ExportWarning, OutputError
from exporter.ir.text import printable


def say(message: str) -> None:
    """Print a result to stdout."""
    print(_safe(message, sys.stdout.encoding), flush=True)


def hint(message: str) -> None:
    """Print advice to stderr, where it is no part of a result."""
    print(message, file=sys.stderr)


def cannot_print(error: OSError) -> OutputError:
    """Return the error for a stdout that takes no more, which Python must not try again at exit."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
    cause = error.strerror or error
    return OutputError(f"Cannot write the output: {cause}. Make room, or send it elsewhere.")


def report_error(error: ExportError) -> None:
    """Print an error to stderr."""
    print(_safe(f"Error: {error}", sys.stderr.encoding), file=sys.stderr)


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print our warnings as plain messages, without a place in our source."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", ExportWarning)
        usual = warnings.showwarning

        def show(message: Warning | str, *details: Any, **more: Any) -> None:
            if isinstance(message, ExportWarning):
                print(_safe(f"Warning: {message}", sys.stderr.encoding), file=sys.stderr)
            else:
                usual(message, *details, **more)

        warnings.showwarning = show
        yield


@contextmanager
def working(description: str) -> Iterator[None]:
    """Show a spinner and the time taken, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    with Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as progress:
        progress.add_task(printable(description))
        yield


def _safe(message: str, encoding: str | None) -> str:
    text = "\n".join(map(printable, message.split("\n")))
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")
