"""The HTTP server behind the monitor and the status page. It answers only GET and HEAD."""

import logging
import socket
import sys
from collections.abc import Callable, Mapping
from email.message import Message
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes
    headers: Mapping[str, str] = {}


class Handler(BaseHTTPRequestHandler):
    server: "HttpServer"
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        self.send(self.server.respond(path, query, self.headers))

    do_HEAD = do_GET

    def send(self, response: Response) -> None:
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def log_message(self, *_: Any) -> None:
        """Requests are not logged: scrapes are frequent, and the page's URLs hold stream names."""


class HttpServer(ThreadingTCPServer):
    """Listens once it is made, and calls `respond(path, query, headers)` on a thread per client."""

    allow_reuse_address = daemon_threads = True
    handler = Handler

    def __init__(self, host: str, port: int, respond: Callable[[str, str, Message], Response]):
        self.respond = respond
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__(("127.0.0.1" if host == "localhost" else host, port), self.handler)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"

    def handle_error(self, *_: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client may disconnect at any time
            logging.getLogger(__name__).exception("An HTTP request failed.")
