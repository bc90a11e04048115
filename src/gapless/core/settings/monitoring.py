"""`[monitoring]`: metrics, health, and cursors for Kafka's lag tools."""

import re
from typing import Annotated

from msgspec import Meta

from gapless.core.settings.section import Duration, Section
from gapless.errors import InvalidInput

LOOPBACK = "127.0.0.1"
STUCK_AFTER = Duration(900)


class MonitoringSettings(Section, frozen=True):
    listen: int | str | None = None
    stuck_after: Duration = STUCK_AFTER
    mirror_cursors: bool = True
    mirror_prefix: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9._-]{1,170}$")] = "gapless."

    def __post_init__(self) -> None:
        if self.listen is not None:
            parse_address(self.listen)


def parse_address(listen: int | str) -> tuple[str, int]:
    """The host and port. A port alone means loopback; other interfaces need their address."""
    match = re.fullmatch(r"(?:([\w.-]+):|\[([\da-fA-F:.]+)\]:)?(\d{1,5})", str(listen), re.ASCII)
    if not match or int(match[3]) > 65535:
        raise InvalidInput(
            f"{listen!r} is no address to listen on. Write a port, as in 9464, or HOST:PORT."
        )
    return match[1] or match[2] or LOOPBACK, int(match[3])
