"""How all that is stored or sent states its version. docs/reference/formats.md lists them."""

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


def decode(what: str, text: str | bytes, kind: type[T], newest: int) -> T:
    """A JSON object with the field `format`, which is read first: the rest may have any shape."""
    check(what, msgspec.json.decode(text, type=_Header).format, newest)
    return msgspec.json.decode(text, type=kind)
