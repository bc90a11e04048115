"""Encodes JSON. Decimals are written as strings, which no client rounds, and read as either."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from gapless.schema.fields import Plain

_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal)


class Json:
    def encode(self, plain: Plain) -> bytes:
        return msgspec.json.encode(_canonical(plain))

    def decode(self, payload: bytes) -> Plain:
        try:
            return _DECODER.decode(payload)
        except RecursionError:
            raise ValueError("it nests too deep") from None
        except ArithmeticError:
            raise ValueError("a number is out of range") from None


def _canonical(value: Any) -> Any:
    match value:
        case dict():
            return {name: _canonical(item) for name, item in value.items()}
        case list() | tuple():
            return [_canonical(item) for item in value]
        case Decimal():
            return format(value, "f")
        case datetime():
            return value.astimezone(UTC)
    return value
