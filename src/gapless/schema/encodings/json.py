"""Encodes JSON. Decimals are written as strings, which no client rounds, and read as either."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from gapless.schema.values import Plain, with_scalars

_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal)


class Json:
    def encode(self, plain: Plain) -> bytes:
        return msgspec.json.encode(with_scalars(plain, _canonical))

    def decode(self, payload: bytes) -> Plain:
        try:
            return _DECODER.decode(payload)
        except RecursionError:
            raise ValueError("it nests too deep") from None
        except ArithmeticError:
            raise ValueError("a number is out of range") from None


def _canonical(value: Any) -> Any:
    if isinstance(value, Decimal):
        return format(value, "f")
    return value.astimezone(UTC) if isinstance(value, datetime) else value
