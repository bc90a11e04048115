"""A loopback proxy for one broker, which can make a producer retry behind a later batch."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from gapless.core.ports import HOST

_PRODUCE = (0).to_bytes(2)
_API_KEY, _REQUEST_ID, _RESPONSE_ID = slice(4, 6), slice(8, 12), slice(4, 8)


class Proxy(socketserver.ThreadingTCPServer):
    """Once armed, it loses one produce request, delivers the next, and breaks the connection.

    The rest is the producer's own doing: it sends again what was not acknowledged.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, broker: str) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self._broker_port, self._port = int(broker.rpartition(":")[2]), self.server_address[1]
        self.bootstrap = f"{HOST}:{self._port}"
        self._armed = threading.Semaphore(0)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def arm(self) -> None:
        self._armed.release()

    def finish_request(self, request: Any, client_address: object) -> None:
        with suppress(OSError), socket.create_connection((HOST, self._broker_port)) as broker:
            for end in (request, broker):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            last_id: list[bytes] = []
            arguments = (broker, request, last_id)
            threading.Thread(target=self._respond, args=arguments, daemon=True).start()
            self._request(request, broker, last_id)
            broker.shutdown(socket.SHUT_RDWR)

    def _request(self, client: socket.socket, broker: socket.socket, last_id: list[bytes]) -> None:
        has_lost_one = False
        for frame in _frames(client):
            if last_id:
                continue
            if frame[_API_KEY] == _PRODUCE and has_lost_one:
                last_id.append(frame[_REQUEST_ID])
            elif frame[_API_KEY] == _PRODUCE and self._armed.acquire(blocking=False):
                has_lost_one = True
                continue
            broker.sendall(frame)

    def _respond(self, broker: socket.socket, client: socket.socket, last_id: list[bytes]) -> None:
        # Clients go where the broker says that it is, so its address becomes the proxy's.
        real, own = (HOST.encode() + port.to_bytes(4) for port in (self._broker_port, self._port))
        with suppress(OSError):
            for frame in _frames(broker):
                client.sendall(frame.replace(real, own))
                if frame[_RESPONSE_ID] in last_id:
                    break
            client.shutdown(socket.SHUT_WR)


def _frames(connection: socket.socket) -> Iterator[bytes]:
    """Kafka's messages, each with its four bytes of length."""
    with suppress(OSError), connection.makefile("rb") as stream:
        while len(size := stream.read(4)) == 4:
            yield size + stream.read(int.from_bytes(size))
