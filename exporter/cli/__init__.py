"""The `tbexport` command. Each sub-command has its own module."""

from __future__ import annotations

import os
import re
import sys

import click

from exporter.cli.compare import compare
from exporter.cli.diff import diff
from exporter.cli.draw import draw
from exporter.cli.export import export
from exporter.cli.memory import memory
from exporter.cli.show import show
from exporter.cli.summary import summary
from exporter.cli.terminal import cannot_print, report_error, showing_warnings
from exporter.errors import ExportError, LimitError
from exporter.faults import internal_error
from exporter.version import __version__

_INTERRUPTED = 130


@click.group(
    commands=[show, export, draw, summary, memory, diff, compare],
    context_settings={"max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def _tbexport() -> None:
    """See any neural network in TensorBoard. Try: tbexport model.onnx"""  # noqa: D400, D415


def main(arguments: list[str] | None = None) -> None:
    """Run the command. An error is one message on stderr and exit status 2."""
    arguments = _with_command(sys.argv[1:] if arguments is None else arguments)
    # Status 1, which Python and click give for any failure, is how `diff` says "different".
    try:
        with showing_warnings():
            sys.exit(_tbexport(arguments, prog_name="tbexport", standalone_mode=False) or 0)
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except click.ClickException as error:
        error.show()
    except ExportError as error:
        report_error(error)
    except MemoryError:
        report_error(LimitError("There is not enough memory. Use smaller inputs, or free some."))
    except OSError as error:  # Only printing is left to fail so, click's own included.
        report_error(cannot_print(error))
    except Exception as error:
        report_error(internal_error(error))
    sys.exit(2)


def _with_command(arguments: list[str]) -> list[str]:
    """Take a model in the place of a sub-command for `show`. Any other word is a misspelling."""
    has_flags_first = arguments and arguments[0].startswith("-")
    words = arguments if has_flags_first else arguments[:1]
    is_model = any(re.search(r"[./:\\]", word) or os.path.exists(word) for word in words)
    is_own = any(word in (*_tbexport.commands, "--help", "--version") for word in words)
    return ["show", *arguments] if is_model and not is_own else arguments
