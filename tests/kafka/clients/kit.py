"""Runs programs whose fault would be the death of their process."""

import socket
import struct
import subprocess
import sys
import textwrap
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

PRELUDE = """
import gc, os, sys, threading, time
from contextlib import closing, suppress
import gapless
from gapless.errors import GaplessError, Unavailable
from tests.servers import eventually
address, *arguments = sys.argv[1:]
kafka = {"bootstrap.servers": address}
"""


def python(code, address, *arguments):
    """The lines that it printed. It must end by itself, with 0 and with no traceback."""
    command = [sys.executable, "-u", "-X", "faulthandler", "-c", PRELUDE + textwrap.dedent(code)]
    done = subprocess.run(
        [*command, address, *map(str, arguments)], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.splitlines()


class FencedBroker(ThreadingTCPServer):
    """Lists itself in its first answer, and then no broker, as Kafka does after a long pause."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.is_fenced, self.empty_answers = False, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def metadata(self, request):
        """Version 4. A request names one topic at most, which does not exist."""
        asked = request[10 + int.from_bytes(request[8:10]) : -1]
        topics = struct.pack(">ih", 1, 3) + asked[4:] + bytes(5) if asked[4:] else bytes(4)
        host, port = self.server_address
        brokers = struct.pack(">iih9sih", 1, 1, 9, host.encode(), port, -1)
        if self.is_fenced:
            brokers, self.empty_answers = struct.pack(">i", 0), self.empty_answers + 1
        self.is_fenced = True
        return struct.pack(">i", 0) + brokers + struct.pack(">h2si", 2, b"id", 1) + topics


class _Connection(StreamRequestHandler):
    VERSIONS = struct.pack(">hb" + "hhhb" * 2 + "ib", 0, 3, 3, 0, 4, 0, 18, 0, 3, 0, 0, 0)

    def handle(self):
        with suppress(OSError, struct.error):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                [size] = struct.unpack(">i", self.rfile.read(4))
                request = self.rfile.read(size)
                key, _, correlation = struct.unpack(">hhi", request[:8])
                body = self.VERSIONS if key == 18 else self.server.metadata(request)
                self.wfile.write(struct.pack(">ii", 4 + len(body), correlation) + body)
