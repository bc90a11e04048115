"""What the clients keep in Kafka: JSON objects whose field `gapless` is their format's version.

Other programs write the same metadata and topics, and the field's name tells ours from theirs.
"""

from typing import TypeVar

import msgspec

from gapless.core import formats

FORMAT = 1


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    gapless: int = FORMAT


class _Header(msgspec.Struct):
    gapless: int


T = TypeVar("T", bound=Versioned)


def decode(text: str | bytes | None, kind: type[T], what: str) -> T | None:
    """Decode one of our objects. Returns None for what another program wrote."""
    try:
        formats.check(what, msgspec.json.decode(text or "", type=_Header).gapless, FORMAT)
        return msgspec.json.decode(text or "", type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return None
