"""Encodes a sink's progress as the text that its destination stores."""

from typing import TypeVar

import msgspec

from gapless.core import formats
from gapless.errors import InvalidInput

T = TypeVar("T")

FORMAT = 1


class _Envelope(msgspec.Struct):
    progress: msgspec.Raw = msgspec.Raw(b"null")


def encode(progress: object) -> str:
    return msgspec.json.encode({"format": FORMAT, "progress": progress}).decode()


def decode(text: str, kind: type[T], destination: object) -> T:
    try:
        envelope = formats.decode(f"{destination}: its progress", text, _Envelope, FORMAT)
        return msgspec.json.decode(envelope.progress, type=kind)
    except msgspec.DecodeError as error:
        raise InvalidInput(
            f"The cursors of {destination} cannot be read: {error}. Restore them, or fill a new "
            "table."
        ) from None
