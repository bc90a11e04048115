"""Checks parsed values against an event class's fields, and fills in their defaults."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.schema.arrow import json_values
from gapless.schema.arrow.columns import Rows, arrow_type, flags, lengths, lists
from gapless.schema.fields import UUID, Field, Fields, columns_of
from gapless.schema.types import Scalar

_UUID = r"^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\r\n|[\n\r\x85\x{2028}\x{2029}])?$"
_YEARS_1_TO_9999 = {
    "date": (pa.int32(), -719_162, 2_932_896),
    "timestamp": (pa.int64(), -62_135_596_800_000_000, 253_402_300_799_999_999),
}


def checked(field: Field, raw: pa.Array) -> tuple[pa.Array, Rows]:
    """Returns the values in the field's type, and where its class would refuse them too."""
    if field.repeated:
        items = raw.flatten()
        values, is_unfit = _checked_items(field, items)
        owners = np.repeat(np.arange(len(raw)), lengths(raw))[is_unfit | flags(items.is_null())]
        values, is_unfit = lists(raw, values, None), np.bincount(owners, minlength=len(raw)) > 0
    else:
        values, is_unfit = _checked_items(field, raw)
    if field.required and not field.nullable and raw.null_count:
        is_unfit = is_unfit | flags(raw.is_null())
    return values, is_unfit


def completed(fields: Fields, given: Mapping[str, pa.Array], count: int) -> dict[str, pa.Array]:
    """Returns all these fields, with defaults for nulls and for what the writer did not have."""
    arrays = {}
    for field, of in zip(fields, columns_of(fields).values(), strict=True):
        array = given[field.name] if field.name in given else pa.nulls(count, arrow_type(of))
        if field.repeated:
            arrays[field.name] = lists(array, _completed_items(field, array.flatten()), None)
        elif field.default is None or not array.null_count:
            arrays[field.name] = _completed_items(field, array)
        else:
            arrays[field.name] = _completed_items(field, array).fill_null(_default(field))
    return arrays


def _checked_items(field: Field, raw: pa.Array) -> tuple[pa.Array, Rows]:
    is_given = flags(raw.is_valid())
    if field.fields:
        found = [checked(each, pc.struct_field(raw, [each.name])) for each in field.fields]
        names = [each.name for each in field.fields]
        values = pa.StructArray.from_arrays([v for v, _ in found], names, mask=raw.is_null())
        return values, is_given & np.logical_or.reduce([is_unfit for _, is_unfit in found])
    values = _typed(field, raw)
    return values, is_given & ~flags(_fits(field, values))


def _typed(field: Field, raw: pa.Array) -> pa.Array:
    """Converts what Spark leaves as it was on the wire. What does not fit becomes null."""
    of = arrow_type(field.element)
    if raw.type in (pa.string(), pa.large_string()):
        try:
            raw.validate(full=True)
        except pa.ArrowInvalid:
            raw = pa.array(map(_utf8, raw.cast(pa.binary()).to_pylist()), pa.string())
        if field.is_decimal:
            return _decimals(raw, *field.digits)
    return raw.cast(of)


def _utf8(data: bytes | None) -> str | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return None


def _decimals(texts: pa.Array, precision: int, scale: int) -> pa.Array:
    """Protobuf has decimals as text, which is empty for zero."""
    of, texts = pa.decimal128(precision, scale), pc.if_else(pc.equal(texts, ""), "0", texts)
    whole = rf"\d{{1,{precision - scale}}}" if precision > scale else "0"
    usual = rf"^-?{whole}(\.\d{{1,{scale}}})?$" if scale else rf"^-?{whole}$"
    if pc.all(pc.match_substring_regex(texts, usual), min_count=0).as_py():
        return texts.cast(of)
    exact = re.compile(
        rf"-?(?=\.?\d)0*+\d{{0,{precision - scale}}}(\.\d{{0,{scale}}}0*)?\r?\n?", re.A
    )

    def read(text: str | None) -> Decimal | None:
        return json_values.rounded(Decimal(text), scale) if text and exact.fullmatch(text) else None

    return pa.array(map(read, texts.to_pylist()), of)


def _fits(field: Field, values: pa.Array) -> pa.BooleanArray:
    if field.choices:
        return pc.is_in(values, pa.array(field.choices))
    if field.type in _YEARS_1_TO_9999:
        of, first, last = _YEARS_1_TO_9999[field.type]
        return pc.and_(
            pc.greater_equal(values.view(of), first), pc.less_equal(values.view(of), last)
        )
    if field.type == UUID:
        return pc.match_substring_regex(values, _UUID)
    return pc.is_finite(values) if field.type == "double" else values.is_valid()


def _completed_items(field: Field, array: pa.Array) -> pa.Array:
    if not field.fields:
        return array.cast(arrow_type(field.element))
    given = {each.name: child for each, child in zip(array.type, array.flatten(), strict=True)}
    members = completed(field.fields, given, len(array))
    return pa.StructArray.from_arrays(list(members.values()), list(members), mask=array.is_null())


def _default(field: Field) -> pa.Scalar:
    of, value = field.element, field.default
    default: Any = str(value)
    if field.is_decimal:
        default = json_values.rounded(Decimal(default), field.digits[1])
    elif isinstance(of, Scalar) and of is not Scalar.STRING:
        default = json_values.reader(of)(value)
    return pa.scalar(default, arrow_type(of))
