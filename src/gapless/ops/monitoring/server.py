"""The monitor, which serves `/metrics`, `/health` and `/ready` for this process."""

import json
import os
import socket
import threading
from contextlib import AbstractContextManager
from functools import partial
from http import HTTPStatus
from weakref import WeakSet

from prometheus_client import generate_latest

from gapless.core.forks import this_process
from gapless.core.settings.monitoring import STUCK_AFTER, parse_address
from gapless.core.telemetry import probes
from gapless.errors import GaplessError
from gapless.ops.http_server import HttpServer, Response

_METRICS = "text/plain; version=0.0.4; charset=utf-8"
_listening: WeakSet[socket.socket] = WeakSet()


def _close_inherited_ports() -> None:
    for listener in list(_listening):
        listener.close()


os.register_at_fork(after_in_child=_close_inherited_ports)


class Monitor(AbstractContextManager["Monitor"]):
    """An HTTP server on a thread of its own, which runs until it is closed or the process ends.

    A forked child neither serves nor holds the port, and may start a monitor of its own.
    """

    def __init__(self, listen: int | str, stuck_after: float) -> None:
        host, port = parse_address(listen)
        probes.register()
        try:
            self._server = HttpServer(host, port, partial(_respond, stuck_after))
        except OSError as error:
            raise GaplessError(
                f"Cannot listen on port {port} of {host}: {error.strerror}. Give each process a "
                "free port on an address of its own machine."
            ) from None
        self._process = this_process()
        _listening.add(self._server.socket)
        self.url = self._server.url
        threading.Thread(target=self._server.serve_forever, name="monitor", daemon=True).start()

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


def _respond(stuck_after: float, path: str, *_: object) -> Response:
    if path == "/metrics":
        return Response(HTTPStatus.OK, _METRICS, generate_latest())
    if path not in ("/health", "/ready"):
        return Response(HTTPStatus.NOT_FOUND, "text/plain", b"Try /metrics, /health or /ready.\n")
    # Unhealthy means that a restart could help. An outage does not count: every loop waits it out.
    loops = probes.liveness_checks()
    problems = [f"{loop.name} has stopped" for loop in loops if not loop.is_alive]
    stuck = (loop for loop in loops if loop.busy_seconds > stuck_after)
    problems += [f"{s.name} has been in one step for {s.busy_seconds:.0f} s" for s in stuck]
    if path == "/ready":  # not a hold or a pause, or one bad event would block every deployment
        problems += [f"{loop.name} {loop.obstacle}" for loop in loops if loop.obstacle]
    status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
    body = json.dumps({"ok": not problems, "problems": problems})
    return Response(status, "application/json", f"{body}\n".encode())
