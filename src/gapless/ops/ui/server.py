"""The page's files and its three routes, over HTTP. Nothing but GET and HEAD is answered."""

import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

import msgspec

from gapless.errors import InvalidInput, Unavailable
from gapless.ops.ui.access import TOKEN_VARIABLE, Access
from gapless.ops.poller import described

Route: TypeAlias = Callable[[dict[str, str]], object]
"""From a query's parameters to what is sent as JSON."""

_log = logging.getLogger(__name__)
_MAX_CONNECTIONS = 64
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = _MAX_CONNECTIONS

    def __init__(self, access: Access, port: int, routes: Mapping[str, Route]) -> None:
        self.access, self.routes, self.files = access, routes, _files()
        self._room = threading.BoundedSemaphore(_MAX_CONNECTIONS)
        host = "127.0.0.1" if access.host == "localhost" else access.host
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise InvalidInput(
                f"The page cannot be served at {access.host} port {port}: {error.strerror}. "
                "Give --listen another; --listen 0 takes a free port."
            ) from None

    @property
    def url(self) -> str:
        host = f"[{self.access.host}]" if ":" in self.access.host else self.access.host
        return f"http://{host}:{self.server_address[1]}/"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        _log.debug("A request was broken off: %s", type(sys.exception()).__name__)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        access = self.server.access
        if not access.knows_host(self.headers.get("Host", "")):
            fix = f"Open it as localhost, or set {TOKEN_VARIABLE} to use any name."
            self.send_error(HTTPStatus.FORBIDDEN, f"This page does not go by that name. {fix}")
        elif path in self.server.files:  # they are the same for every project
            self._send(HTTPStatus.OK, *self.server.files[path])
        elif not access.admits(self.headers.get("Authorization", "")):
            self.send_error(HTTPStatus.UNAUTHORIZED, f"This needs the token in {TOKEN_VARIABLE}.")
        elif path in self.server.routes:
            self._answer(self.server.routes[path], query)
        else:
            self.send_error(HTTPStatus.NOT_FOUND, "There is no such page.")

    do_HEAD = do_GET

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """The base class's own refusals come here too, and so get the same headers."""
        if code == HTTPStatus.NOT_IMPLEMENTED:
            code, message = HTTPStatus.METHOD_NOT_ALLOWED, "This page only reads."
        body = msgspec.json.encode({"error": message or HTTPStatus(code).phrase})
        self._send(code, "application/json", body)

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not logged: their addresses hold the names of streams."""

    def version_string(self) -> str:
        return "gapless"

    def _answer(self, route: Route, query: str) -> None:
        try:
            body = msgspec.json.encode(route(dict(parse_qsl(query))))
        except InvalidInput as error:
            self.send_error(HTTPStatus.BAD_REQUEST, str(error))
        except Unavailable as error:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except Exception as error:
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, described(error))
        else:
            self._send(HTTPStatus.OK, "application/json", body)

    def _send(self, code: int, content_type: str, body: bytes) -> None:
        headers = {"Content-Type": f"{content_type}; charset=utf-8", "Content-Length": len(body)}
        if code == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = "Bearer"
        if code == HTTPStatus.METHOD_NOT_ALLOWED:
            headers["Allow"] = "GET, HEAD"
        self.send_response(code)
        for name, value in (headers | _HEADERS).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def _files() -> dict[str, tuple[str, bytes]]:
    """By route. All are read at the start, so no request's path ever reaches the disk."""
    found = (file for file in Path(__file__).with_name("static").iterdir() if file.suffix in _TYPES)
    files = {f"/{file.name}": (_TYPES[file.suffix], file.read_bytes()) for file in found}
    return files | {"/": files["/index.html"]}
