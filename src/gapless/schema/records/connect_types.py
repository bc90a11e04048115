"""Converts the logical types of Kafka Connect and Debezium to columns and their JSON values.

A schema here is a dict in the form that Connect's JsonConverter writes. A converter takes a value
that is not null, and raises `ValueError`, `TypeError` or `KeyError` if the schema did not write it.
"""

import re
import struct
from base64 import b64decode
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

from gapless.core import limits
from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.records.inference import FRACTION
from gapless.schema.types import ArrayType, DecimalType, Scalar, StructType, Type

Schema: TypeAlias = Mapping[str, Any]
Convert: TypeAlias = Callable[[Any], Any]

DECIMAL, VARIABLE_DECIMAL = "Decimal", "VariableScaleDecimal"
_PRECISION = "connect.decimal.precision"
_NAME = re.compile(r"(?:org\.apache\.kafka\.connect\.data|io\.debezium\.(?:time|data))\.(\w+)")
_PER_SECOND = {"": 10**3, "Micro": 10**6, "Nano": 10**9}
_LARGEST_SCALE = 16_383  # PostgreSQL's
_SCALARS = {
    **dict.fromkeys(("int8", "int16", "int32", "int64"), Scalar.BIGINT),
    **dict.fromkeys(("float", "double"), Scalar.DOUBLE),
    "boolean": Scalar.BOOLEAN,
    "bytes": Scalar.BINARY,
}


def logical_name(schema: Schema) -> str | None:
    found = _NAME.fullmatch(str(schema.get("name")))
    return found[1] if found else None


def field(schema: Schema | None, name: str) -> Schema | None:
    return next((f for f in (schema or {}).get("fields", ()) if f["field"] == name), None)


def declared(logical_types: Mapping[str, str]) -> Schema:
    """Returns the schema of a row for the setting `logical_types`."""
    return {
        "type": "struct",
        "fields": [_named(t) | {"field": n} for n, t in logical_types.items()],
    }


def type_of(schema: Schema, depth: int = 0) -> Type:
    """What no column can hold, such as a map, is JSON text."""
    if (name := logical_name(schema)) == DECIMAL:
        scale = int(schema["parameters"]["scale"])
        digits = int(schema["parameters"].get(_PRECISION, MAX_PRECISION))
        digits, scale = max(digits - min(scale, 0), scale), max(scale, 0)
        return DecimalType(digits, scale) if 0 < digits <= MAX_PRECISION else Scalar.STRING
    if name in _LOGICAL:
        return _LOGICAL[name][0]
    if depth < limits.INFERRED_DEPTH and schema["type"] == "array":
        return ArrayType(type_of(schema["items"], depth + 1))
    if depth < limits.INFERRED_DEPTH and schema["type"] == "struct" and schema["fields"]:
        return StructType({each["field"]: type_of(each, depth + 1) for each in schema["fields"]})
    return _SCALARS.get(schema["type"], Scalar.STRING)


def converter(schema: Schema) -> Convert | None:
    """Returns None if values need no converting."""
    if schema["type"] == "converted":
        return None
    if (name := logical_name(schema)) == DECIMAL:
        return partial(_decimal, int(schema["parameters"]["scale"]))
    if name in _LOGICAL:
        return _LOGICAL[name][1]
    match schema["type"]:
        case "struct":
            found = {each["field"]: converter(each) for each in schema["fields"]}
            return partial(_fields, {name: each for name, each in found.items() if each})
        case "array" if item := converter(schema["items"]):
            return partial(_items, item)
        case "map" if item := converter(schema["values"]):
            return partial(_map, item)
    return _float if schema["type"] == "float" else None


def _named(text: str) -> dict[str, Any]:
    if found := re.fullmatch(r"array<(.*)>", text):
        return {"type": "array", "items": _named(found[1])}
    name, *size = re.findall(r"\w+", text)
    parameters = dict(zip((_PRECISION, "scale"), size, strict=False))
    return {"type": "", "name": f"io.debezium.data.{name}", "parameters": parameters}


def _fields(converters: Mapping[str, Convert], row: Any) -> dict[str, Any]:
    converted = {**row}
    for name, convert in converters.items():
        if (value := converted.get(name)) is not None:
            try:
                converted[name] = convert(value)
            except (ValueError, TypeError, KeyError, ArithmeticError):
                raise ValueError(f"{name} does not fit its logical type") from None
    return converted


def _items(convert: Convert, items: Any) -> list[Any]:
    return [item if item is None else convert(item) for item in items]


def _map(convert: Convert, entries: Any) -> Any:
    """A map whose keys are not text is a list of pairs."""
    pairs = entries.items() if isinstance(entries, dict) else entries
    converted = [(key, value if value is None else convert(value)) for key, value in pairs]
    return dict(converted) if isinstance(entries, dict) else converted


def _decimal(scale: int, value: Any) -> str:
    """It is text, which a string column too reads with every digit."""
    if abs(scale) > _LARGEST_SCALE:
        raise ValueError
    if type(value) in (int, Decimal):  # decimal.format=NUMERIC
        return str(value)
    sign, digits, _ = Decimal(
        int.from_bytes(b64decode(value, validate=True), signed=True)
    ).as_tuple()
    return f"{Decimal((sign, digits, -scale)):f}"


def _float(value: Any) -> Any:
    """Gives Avro's four-byte floats the digits that Connect's JSON has: 0.1, not 0.10000000149."""
    if type(value) is not Decimal:
        return value
    packed = struct.pack("f", value)
    texts = (f"{float(value):.{digits}g}" for digits in range(1, 10))
    is_same = (t for t in texts if abs(float(t)) < 3.4e38 and struct.pack("f", float(t)) == packed)
    return Decimal(next(is_same, value))


def _date(days: Any) -> str:
    """Beyond the years 1 to 9999 it is text that only a string column takes, as are times."""
    try:
        return (date(1970, 1, 1) + timedelta(_whole(days))).isoformat()
    except OverflowError:
        return f"day {days} of the epoch"


def _timestamp(per_second: int, count: Any) -> str:
    if _whole(count) in _INFINITIES:
        return _INFINITIES[count]
    seconds, rest = divmod(count, per_second)
    try:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    except OverflowError:
        return f"second {seconds} of the epoch"
    return f"{moment.isoformat()[:19]}{_fraction(rest, per_second)}Z"


def _time(per_second: int, count: Any) -> str:
    seconds, rest = divmod(abs(_whole(count)), per_second)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{'-' * (count < 0)}{clock}{_fraction(rest, per_second)}"


def _fraction(rest: int, per_second: int) -> str:
    return f".{str(per_second + rest)[1:]}".rstrip("0").rstrip(".")


def _whole(value: Any) -> int:
    if type(value) is not int:
        raise TypeError
    return value


_INFINITIES = dict.fromkeys((9223372036825200000, 2**63 - 1), "infinity")
_INFINITIES |= dict.fromkeys((-9223372036832400000, -(2**63)), "-infinity")
_LOGICAL: dict[str | None, tuple[Type, Convert | None]] = {
    VARIABLE_DECIMAL: (FRACTION, lambda each: _decimal(_whole(each["scale"]), each["value"])),
    "Date": (Scalar.DATE, _date),
    "IsoDate": (Scalar.DATE, lambda text: str(text).removesuffix("Z")),
    **dict.fromkeys(("ZonedTimestamp", "IsoTimestamp"), (Scalar.TIMESTAMP, None)),
    **{f"{u}Timestamp": (Scalar.TIMESTAMP, partial(_timestamp, n)) for u, n in _PER_SECOND.items()},
    **{f"{u}Time": (Scalar.STRING, partial(_time, n)) for u, n in _PER_SECOND.items()},
}
