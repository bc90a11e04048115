"""A loopback proxy before PostgreSQL, whose open connections can go silent while new ones work."""

import select
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from gapless.core.ports import HOST
from gapless.ops.drills.kit.stage import wait_for


@dataclass(eq=False)
class _Link:
    server: socket.socket
    is_silent: bool = False
    asked_at: float | None = None
    """When the client first sent something that went nowhere."""


class Proxy(socketserver.ThreadingTCPServer):
    """A silent connection never speaks again, so only a deadline can free its client."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.silenced = 0
        self._port, self._links, self._longest_wait = port, set[_Link](), 0.0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def through(self, url: str) -> str:
        return url.replace(f":{self._port}/", f":{self.server_address[1]}/")

    @property
    def longest_wait(self) -> float:
        """The most seconds for which a client has waited on a silent connection."""
        asked = [link.asked_at for link in self._links.copy() if link.asked_at]
        return max([self._longest_wait, *(time.monotonic() - at for at in asked)])

    @contextmanager
    def silence(self) -> Iterator[None]:
        """The server learns of it when the context ends, as by its keepalives. Clients never do."""
        links = wait_for(
            "an open connection", lambda: [k for k in self._links.copy() if not k.is_silent]
        )
        for link in links:
            link.is_silent = True
        self.silenced += len(links)
        yield
        for link in links:
            link.server.close()

    def finish_request(self, request: Any, client_address: object) -> None:
        try:
            link = _Link(socket.create_connection((HOST, self._port)))
        except OSError:
            return
        self._links.add(link)
        with suppress(OSError, ValueError):  # the latter if `silence` has closed the socket
            _forward(request, link)
        if link.is_silent:
            with suppress(OSError):
                while request.recv(65536):
                    link.asked_at = link.asked_at or time.monotonic()
            self._longest_wait = self.longest_wait
        else:
            link.server.close()
        self._links.remove(link)


def _forward(client: socket.socket, link: _Link) -> None:
    """Until either end closes, or the link goes silent."""
    other = {client: link.server, link.server: client}
    for end in other:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while not link.is_silent:
        for end in select.select(list(other), [], [], 0.5)[0]:
            if link.is_silent or not (data := end.recv(65536)):
                return
            other[end].sendall(data)
