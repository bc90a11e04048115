"""Version checks for everything that is stored or sent. See docs/reference/formats.md."""

from typing import TypeVar

import msgspec

from gapless.errors import NewerFormat

T = TypeVar("T")


class _Header(msgspec.Struct):
    format: int


def check(what: str, found: int, newest: int) -> None:
    if found > newest:
        raise NewerFormat(
            f"{what} has format {found}, and this Gapless knows formats up to {newest}. "
            "Upgrade Gapless."
        )


def encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


def decode(what: str, text: str | bytes, kind: type[T], newest: int) -> T:
    """Decodes a JSON object. Its `format` is checked first, as a newer one may have any shape."""
    check(what, msgspec.json.decode(text, type=_Header).format, newest)
    return msgspec.json.decode(text, type=kind)
