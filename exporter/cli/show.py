"""`tbexport show`, which is also what a model without a sub-command runs."""

from __future__ import annotations

import threading
import webbrowser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import click

from exporter.api import drawing
from exporter.cli import cuts, models
from exporter.cli.flags import Command
from exporter.cli.serve import wait_for_interrupt
from exporter.cli.terminal import working
from exporter.errors import OutputError

_OWN_HOSTS = ("localhost", "127.0.0.1")


@click.command(cls=Command, epilog=models.MODEL_HELP)
@click.argument("model")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--browser/--no-browser", default=True, help="Open it, or only print its address.")
@models.read_flags
@cuts.cut_flags
def show(model: str, port: int, browser: bool, flags: models.ReadFlags, cut: cuts.CutFlags) -> None:
    """Show a model in the browser. The word `show` may be left out."""
    graph = cut.apply(models.read_argument(model, flags))
    with working("Drawing"):
        page = drawing.draw(graph, style="interactive", strict=flags.strict).render("html")
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), _handler_of(page))
    except OSError as error:
        raise OutputError(f"Cannot use port {port}: {error}. Choose another --port.") from error
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://localhost:{server.server_port}/"
        if browser:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        wait_for_interrupt(f"{model} is at {address}")
        server.shutdown()


def _handler_of(page: bytes) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # Another site, whose name is made to lead here, must not read the model.
            is_own = self.headers.get("Host", "").partition(":")[0] in _OWN_HOSTS
            if not is_own or self.path.partition("?")[0] != "/":
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, format: str, *args: object) -> None:
            pass

    return Handler
