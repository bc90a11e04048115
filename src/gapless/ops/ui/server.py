"""Serves the page's static files and its JSON routes, behind the host and token checks."""

import logging
import sys
import threading
from collections.abc import Callable, Mapping
from email.message import Message
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

import msgspec

from gapless.errors import GaplessError, InvalidInput, Unavailable
from gapless.ops.http_server import Handler, HttpServer, Response
from gapless.ops.ui.access import TOKEN_VARIABLE, Access

Route: TypeAlias = Callable[[dict[str, str]], object]
"""A route takes the query's parameters, and returns what is sent as JSON."""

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
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "GET, HEAD"}}


class _Handler(Handler):
    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Gives the base class's own errors the page's headers and JSON body."""
        if code == HTTPStatus.NOT_IMPLEMENTED:
            code, message = HTTPStatus.METHOD_NOT_ALLOWED, "This page only reads."
        self.send(_error(code, message))

    def version_string(self) -> str:
        return "gapless"


class Server(HttpServer):
    handler, request_queue_size = _Handler, _MAX_CONNECTIONS

    def __init__(self, access: Access, port: int, routes: Mapping[str, Route]) -> None:
        self._access, self._routes, self._files = access, routes, _files()
        self._slots = threading.BoundedSemaphore(_MAX_CONNECTIONS)
        try:
            super().__init__(access.host, port, self._respond)
        except OSError as error:
            raise InvalidInput(
                f"The page cannot be served at {access.host} port {port}: {error.strerror}. "
                "Give --listen another; --listen 0 takes a free port."
            ) from None

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, *_: Any) -> None:
        """Logs only the error's type, since its message could quote a token or a stream name."""
        _log.debug("A request was aborted: %s", type(sys.exception()).__name__)

    def _respond(self, path: str, query: str, headers: Message) -> Response:
        if not self._access.knows_host(headers.get("Host", "")):
            fix = f"Open it as localhost, or set {TOKEN_VARIABLE} to use any name."
            return _error(HTTPStatus.FORBIDDEN, f"This page does not accept that host name. {fix}")
        if path in self._files:  # they are the same for every project
            return _response(HTTPStatus.OK, *self._files[path])
        if not self._access.admits(headers.get("Authorization", "")):
            return _error(HTTPStatus.UNAUTHORIZED, f"This needs the token in {TOKEN_VARIABLE}.")
        if path not in self._routes:
            return _error(HTTPStatus.NOT_FOUND, "There is no such page.")
        try:
            body = msgspec.json.encode(self._routes[path](dict(parse_qsl(query))))
        except InvalidInput as error:
            return _error(HTTPStatus.BAD_REQUEST, str(error))
        except Unavailable as error:
            return _error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except Exception as error:
            return _error(HTTPStatus.INTERNAL_SERVER_ERROR, describe(error))
        return _response(HTTPStatus.OK, "application/json", body)


def describe(error: Exception) -> str:
    """An error's text for the page. Only our own messages are known to hold no secret."""
    if isinstance(error, GaplessError):
        return str(error)
    _log.debug("The error in full:", exc_info=error)
    return f"An unexpected {type(error).__name__}. `gapless ui --verbose` prints it in full."


def _error(status: int, message: str | None) -> Response:
    body = msgspec.json.encode({"error": message or HTTPStatus(status).phrase})
    return _response(status, "application/json", body)


def _response(status: int, content_type: str, body: bytes) -> Response:
    headers = _HEADERS_BY_STATUS.get(status, {}) | _HEADERS
    return Response(status, f"{content_type}; charset=utf-8", body, headers)


def _files() -> dict[str, tuple[str, bytes]]:
    """The static files by path. All are read at once, so no request's path reaches the disk."""
    found = (file for file in Path(__file__).with_name("static").iterdir() if file.suffix in _TYPES)
    files = {f"/{file.name}": (_TYPES[file.suffix], file.read_bytes()) for file in found}
    return files | {"/": files["/index.html"]}
