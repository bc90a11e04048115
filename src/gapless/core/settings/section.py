"""The base class and the value types of the sections of gapless.toml."""

import re
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from gapless.core import limits

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}

NAME = r"[a-z][a-z0-9_]{0,62}"

LogName: TypeAlias = Annotated[str, Meta(pattern=f"^{NAME}$")]
TopicName: TypeAlias = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9._-]{1,249}$")]
Start: TypeAlias = Literal["beginning", "earliest"]
BatchEvents: TypeAlias = Annotated[int, Meta(ge=1, le=limits.BATCH_EVENTS)]
BatchBytes: TypeAlias = Annotated[int, Meta(ge=1024, le=limits.BATCH_BYTES)]


class Duration(float):
    """Seconds, written as `"500ms"`, `"30s"`, `"5m"`, `"2h"` or `"1d"`."""

    @classmethod
    def parse(cls, text: object) -> "Duration":
        match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", str(text))
        if not match:
            raise ValueError('Expected a duration such as "30s", "5m", "2h" or "1d"')
        if (seconds := float(match[1]) * _UNITS[match[2]]) > limits.DURATION_DAYS * _UNITS["d"]:
            raise ValueError(f'Expected a duration of at most "{limits.DURATION_DAYS}d"')
        return cls(seconds)


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A section of gapless.toml, in which an unknown setting is an error."""
