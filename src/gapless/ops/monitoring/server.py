"""`/metrics`, `/health` and `/ready` for this process."""

import json
import logging
import os
import socket
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self
from weakref import WeakSet

from prometheus_client import generate_latest

from gapless.core.forks import this_process
from gapless.core.settings.monitoring import STUCK_AFTER, parse_address
from gapless.core.telemetry import probes
from gapless.errors import GaplessError
from gapless.ops.monitoring import health

_METRICS = "text/plain; version=0.0.4; charset=utf-8"
_CHECKS = {"/health": health.faults, "/ready": health.obstacles}
_listening: WeakSet[socket.socket] = WeakSet()


def _drop_ports() -> None:
    for listener in list(_listening):
        listener.close()


os.register_at_fork(after_in_child=_drop_ports)


class Monitor:
    """It serves from a thread of its own, until it is closed or the process ends.

    A forked child neither serves nor holds the port, and may start a monitor of its own.
    """

    def __init__(self, listen: int | str, stuck_after: float) -> None:
        host, port = parse_address(listen)
        probes.register()
        try:
            self._server = _Server(host, port, stuck_after)
        except OSError as error:
            raise GaplessError(
                f"Cannot listen on port {port} of {host}: {error.strerror}. Give each process a "
                "free port on an address of its own machine."
            ) from None
        self._process = this_process()
        _listening.add(self._server.socket)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, name="monitor", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process == this_process():
            self._server.shutdown()
            self._server.server_close()


def monitor(listen: int | str = 9464, *, stuck_after: float = STUCK_AFTER) -> Monitor:
    """Serve this process's metrics, health and readiness on a loopback port, or on `HOST:PORT`.

    Call it before making producers and running consumers. A handler that takes more than
    `stuck_after` seconds for one record makes the process unhealthy.
    """
    return Monitor(listen, stuck_after)


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, stuck_after: float) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.stuck_after = stuck_after
        super().__init__((host, port), _Handler)

    def handle_error(self, *_: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a scraper may hang up at any time
            logging.getLogger(__name__).exception("A request to the monitor failed.")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self._answer(HTTPStatus.OK, _METRICS, generate_latest())
        elif check := _CHECKS.get(path):
            problems = check(probes.liveness_checks(), self.server.stuck_after)
            status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
            body = json.dumps({"ok": not problems, "problems": problems})
            self._answer(status, "application/json", f"{body}\n".encode())
        else:
            self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"Try /metrics, /health or /ready.\n")

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        """Scrapes are not news."""

    def _answer(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
