"""Serves one page on localhost."""

from __future__ import annotations

import threading
import webbrowser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from exporter.cli.serve import wait_for_interrupt
from exporter.errors import OutputError

_OWN_HOSTS = ("localhost", "127.0.0.1")


def serve_page(page: bytes, title: str, port: int, browser: bool) -> None:
    """Print the page's address, and serve it until interrupted."""
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), _handler_of(page))
    except OSError as error:
        raise OutputError(f"Cannot use port {port}: {error}. Choose another --port.") from error
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://localhost:{server.server_port}/"
        if browser:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        wait_for_interrupt(f"{title} is at {address}")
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
