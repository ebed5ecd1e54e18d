"""Runs stock TensorBoard on a log directory."""

from __future__ import annotations

import signal
import sys
import threading
from contextlib import suppress
from types import ModuleType

from exporter.cli.terminal import say, working
from exporter.errors import MissingDependencyError, OutputError


def serve_logdir(logdir: str, port: int | None) -> None:
    """Serve on localhost and print the address, until interrupted."""
    with working("Starting TensorBoard"):
        url = _launch(logdir, port)
    wait_for_interrupt(f"TensorBoard is at {url}#graphs")


def wait_for_interrupt(message: str) -> None:
    """Say where something is served, and return when the user stops it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        say(f"{message} (Ctrl+C stops it)")
        while not threading.Event().wait(1):  # Short waits, which Windows can interrupt.
            pass


def _launch(logdir: str, port: int | None) -> str:
    # TensorBoard's own switch for leaving TensorFlow unimported, which saves many seconds.
    sys.modules.setdefault("tensorboard.compat.notf", ModuleType("notf"))
    try:
        from tensorboard import program

        server = program.TensorBoard()
    except ModuleNotFoundError as error:
        if error.name != "pkg_resources":
            raise
        raise MissingDependencyError(
            "The graph is exported, but TensorBoard before 2.21 does not start without an older "
            "setuptools. Run: pip install 'setuptools<81'"
        ) from error
    server.configure(logdir=logdir, host="localhost", port=port)
    try:
        return str(server.launch())
    except program.TensorBoardServerException as error:
        raise OutputError(
            f"The graph is exported, but TensorBoard did not start: {error.msg}. "
            "Choose another --port."
        ) from error
