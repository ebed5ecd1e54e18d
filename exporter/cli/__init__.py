"""The `tbexport` command. Each sub-command has its own module."""

from __future__ import annotations

import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer

from exporter.cli.diff import diff
from exporter.cli.draw import draw
from exporter.cli.export import export
from exporter.cli.summary import summary
from exporter.cli.terminal import report_error, showing_warnings
from exporter.errors import ExportError

_app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _command in (export, draw, summary, diff):
    _app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tbexport {version('tbexport')}")
        raise typer.Exit


@_app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """See any neural network in TensorBoard."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command. A user's error is one message on stderr and exit status 2."""
    try:
        with showing_warnings():
            _app(arguments, prog_name="tbexport")
    except ExportError as error:
        report_error(error)
        sys.exit(2)
    except Exception:  # A fault of ours. Python's own status, 1, is how `diff` says "different".
        traceback.print_exc()
        sys.exit(2)
