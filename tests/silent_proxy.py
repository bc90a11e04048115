"""A loopback proxy whose open connections can go silent, while TCP is still acknowledged."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

from gapless.core.ports import HOST


class SilentProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, server_port):
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.port, self._server_port = self.server_address[1], server_port
        self.swallowed = 0
        """Bytes that were taken and not passed on."""
        self.silence_at = None
        """Bytes in a request that make the open connections silent, once."""
        self._era, self._ended = 0, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self.shutdown()
        self.server_close()

    def before(self, url):
        return url.replace(f":{self._server_port}/", f":{self.port}/")

    def silence(self):
        """New connections work. The server does not even learn that an old one is closed."""
        self._era += 1

    def finish_request(self, client, _):
        born = self._era
        with suppress(OSError), socket.create_connection((HOST, self._server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError):
                self._pump(client, server, born)
            if born != self._era:
                self._ended.wait()

    def _pump(self, client, server, born):
        while True:
            for end in select.select([client, server], [], [])[0]:
                if not (data := end.recv(65536)):
                    return
                if end is client and self.silence_at and self.silence_at in data:
                    self.silence_at = None
                    self.silence()
                if born == self._era:
                    (server if end is client else client).sendall(data)
                else:
                    self.swallowed += len(data)
