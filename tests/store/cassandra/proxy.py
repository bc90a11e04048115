"""A loopback proxy before a Cassandra node, which stops one request or its answer on the wire."""

import hashlib
import socket
import socketserver
import threading
from contextlib import suppress

from gapless.core.ports import HOST

COMMIT, COPY = "SET revision = ?, last_commit", "gapless_chunks (log"
"""Parts of the store's statements."""

_PREPARE, _EXECUTE = 0x09, 0x0A
_STREAM, _OPCODE, _HEADER = slice(2, 4), 4, 9


class Trap:
    """Holds the first run of a statement that has this text, until the test decides its fate."""

    def __init__(self, text, holds):
        self.text, self.holds = text.encode(), holds
        self._sprung, self._decided = threading.Event(), threading.Event()

    def wait(self):
        assert self._sprung.wait(120), f"No statement had {self.text}."

    def release(self):
        self._passes = True
        self._decided.set()

    def cut(self):
        """The frame is lost, and its connection breaks."""
        self._passes = False
        self._decided.set()

    def hold(self):
        self._sprung.set()
        if not (self._decided.wait(300) and self._passes):
            raise ConnectionAbortedError


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, node_port):
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.address = f"{HOST}:{self.server_address[1]}"
        self.statements = {}
        """What was prepared, by the id under which it runs."""
        self.requests = []
        self.is_open = True
        self._node_port, self._traps, self._clients = node_port, [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def trap(self, text, holds):
        """It `holds` the "request" or the "answer"."""
        self._traps.append(trap := Trap(text, holds))
        return trap

    def go_away(self):
        """Break all connections, and new ones too until `is_open` is set again."""
        self.is_open = False
        _break(*self._clients)

    def finish_request(self, client, _):
        if not self.is_open:
            return
        self._clients.append(client)
        with socket.create_connection((HOST, self._node_port)) as node:
            for end in (client, node):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            awaited = {}
            threading.Thread(target=_answer, args=(node, client, awaited), daemon=True).start()
            with suppress(OSError):
                for frame in _frames(client):
                    if (trap := self._trap_for(frame)) and trap.holds == "request":
                        trap.hold()
                    elif trap:
                        awaited[frame[_STREAM]] = trap
                    node.sendall(frame)
            _break(client, node)

    def _trap_for(self, frame):
        self.requests.append(body := frame[_HEADER:])
        if frame[_OPCODE] == _PREPARE:
            self.statements[hashlib.md5(body[4:]).digest()] = body[4:]
        runs = self.statements[body[2:18]] if frame[_OPCODE] == _EXECUTE else b""
        return self._traps.pop(0) if self._traps and self._traps[0].text in runs else None


def _answer(node, client, awaited):
    with suppress(OSError):
        for frame in _frames(node):
            if trap := awaited.pop(frame[_STREAM], None):
                trap.hold()
            client.sendall(frame)
    _break(client, node)


def _break(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _frames(connection):
    """Of version 4 of the protocol, where a header ends with the body's length."""
    with connection.makefile("rb") as stream:
        while len(header := stream.read(_HEADER)) == _HEADER:
            yield header + stream.read(int.from_bytes(header[5:]))
