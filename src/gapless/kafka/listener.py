"""Asks a broker which `security.protocol` it speaks.

A broker hangs up on a client with another protocol, and so does a proxy whose broker is down.
Asking tells the two apart. The question is an empty SaslHandshake, which carries no secret.
"""

import re
import socket
import ssl
import struct
from contextlib import suppress

_TIMEOUT = 2.0
_NO_ANSWER = (OSError, OverflowError, ValueError)  # the last two for an invalid address
_CORRELATION = 0x67617073
_REQUEST = struct.pack(">ihhihh", 12, 17, 1, _CORRELATION, 0, 0)  # no client id, no mechanism
_ANSWER = struct.Struct(">iih")
_UNSUPPORTED_SASL_MECHANISM, _ILLEGAL_SASL_STATE = 33, 34


def addresses(servers: str) -> list[tuple[str, int]]:
    """`bootstrap.servers` as librdkafka reads it: a scheme is allowed, and a port is not needed."""
    listed = (server.rpartition("://")[2] for server in re.split(r"[,\s]+", servers) if server)
    parts = (re.fullmatch(r"(\[.*\]|[^:]*):(\d{1,5})", each) or each for each in listed)
    return [(each, 9092) if isinstance(each, str) else (each[1], int(each[2])) for each in parts]


def protocols(host: str, port: int) -> tuple[str, ...]:
    """A listener's possible protocols: none if it is silent, two if it wants a certificate."""
    host = host.strip("[]")
    with suppress(*_NO_ANSWER), socket.create_connection((host, port), _TIMEOUT) as plain:
        if (wants_sasl := _wants_sasl(plain)) is not None:
            return ("SASL_PLAINTEXT",) if wants_sasl else ("PLAINTEXT",)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # the answer is only advice
    with (
        suppress(*_NO_ANSWER),
        socket.create_connection((host, port), _TIMEOUT) as plain,
        context.wrap_socket(plain, server_hostname=host) as secured,
    ):
        by_answer = {True: ("SASL_SSL",), False: ("SSL",), None: ("SSL", "SASL_SSL")}
        return by_answer[_wants_sasl(secured)]
    return ()


def _wants_sasl(connection: socket.socket) -> bool | None:
    with suppress(OSError, struct.error), connection.makefile("rb") as answer:
        connection.sendall(_REQUEST)
        _, correlation, code = _ANSWER.unpack(answer.read(_ANSWER.size))
        if correlation == _CORRELATION:
            return {_UNSUPPORTED_SASL_MECHANISM: True, _ILLEGAL_SASL_STATE: False}.get(code)
    return None
