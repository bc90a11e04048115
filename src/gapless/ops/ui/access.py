"""Access control for the page: it admits this machine's browsers, or whoever has the token."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field
from hashlib import sha256

from gapless.errors import InvalidInput

TOKEN_VARIABLE = "GAPLESS_UI_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,512}")
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:]+)\]|([a-z0-9.]+))(?::[0-9]{1,5})?")
_NEW_TOKEN = f"export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"


def is_loopback(host: str) -> bool:
    """Whether a host is loopback. No name is resolved, since others may control its DNS record."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Access:
    """An address to listen on, with the token that it needs."""

    host: str
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise InvalidInput(
                f"Other machines could read your events at {self.host!r}, so it needs a token. "
                f"Set one first, as in `{_NEW_TOKEN}`, or give --listen a port alone."
            )
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise InvalidInput(
                f"{TOKEN_VARIABLE} must be 16 to 512 ASCII characters, without spaces. "
                f"Make one with `{_NEW_TOKEN}`."
            )

    def knows_host(self, header: str) -> bool:
        """Checks the Host header against DNS rebinding, where a site points its name at loopback.

        With a token any name is accepted: such a site is another origin, and cannot read the token.
        """
        match = _HOST_HEADER.fullmatch(header.lower())
        return self.token is not None or bool(match and is_loopback(match[1] or match[2]))

    def admits(self, authorization: str) -> bool:
        """Checks the token. Comparing digests keeps the timing from revealing even its length."""
        if self.token is None:
            return True
        return hmac.compare_digest(_digest(authorization), _digest(f"Bearer {self.token}"))


def _digest(text: str) -> bytes:
    return sha256(text.encode()).digest()
