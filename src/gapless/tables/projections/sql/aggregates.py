"""Each supported aggregate, split into partial results that can be saved and merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gapless.schema.types import quote
from gapless.tables.projections.sql import sums
from gapless.tables.projections.sql.source import Call

if TYPE_CHECKING:
    from pyspark.sql.types import DataType

STATE_JSON = (
    "map('timestampFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX\", "
    "'timestampNTZFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSS\", "
    "'ignoreNullFields', 'false', 'mode', 'FAILFAST')"
)
"""Options under which a value survives `to_json` and `from_json` unchanged."""

GROUP = "_gapless_group"
"""The column with the hash of a group's key."""

EVENT_ORDER = ("_partition", "_position")


@dataclass(frozen=True)
class Partial:
    """One column of a group's state."""

    name: str
    of_events: str
    merged: str
    """An aggregate over the rows of state, whose value this column can hold."""


@dataclass(frozen=True)
class Split:
    partials: tuple[Partial, ...]
    result: str
    """The aggregate's value, as an expression over unmerged partials."""
    values: str | None = None
    """For count(DISTINCT): the hashes of a group's values. Its partial counts the unseen ones."""


def type_probe(call: Call) -> str:
    """An aggregate expression whose type `split` needs to know."""
    if call.name == "count" and call.distinct:
        return f"first({_struct([str(argument) for argument in call.arguments])})"
    if call.name == "avg":
        return f"struct({call.span}, sum({call.arguments[0]}))"
    return str(call.span)


def split(call: Call, name: str, kind: DataType) -> Split:
    """Splits a call into partials whose names start with `name`. `kind` is that of `type_probe`."""
    if call.name == "count" and call.distinct:
        return _count_distinct(call, name, kind)
    if call.name == "avg":
        return _average(call, name, kind)
    if call.name in ("min_by", "max_by"):
        return _extreme_by(call, name)
    if call.name == "sum":
        partials = _sum(name, str(call.arguments[0]), call.filter, kind)
        return Split(partials, partials[0].merged)
    if call.name in ("min", "max"):
        partial = Partial(name, str(call.span), f"{call.name}({name})")
    elif call.name == "count":
        partial = _total(name, str(call.span), kind.simpleString())
    else:
        raise NotImplementedError(f"{call.name} is in INCREMENTAL, and `split` has no case for it.")
    return Split((partial,), partial.merged)


def describe(call: Call) -> str:
    """The state that is saved for a call, as `gapless explain` prints it."""
    if call.distinct:
        return "a count, and one entry per value seen"
    if call.name in ("min_by", "max_by"):
        return "the chosen value and its rank; ties go by _partition and _position"
    kept = {"avg": "a sum and a count", "min": "the least value", "max": "the greatest value"}
    return kept.get(call.name, "a running total")


def tie_broken(ordering: str, ties: Sequence[str]) -> str:
    """A total order for min_by and max_by, which still skip rows where `ordering` is null."""
    return f"CASE WHEN ({ordering}) IS NOT NULL THEN {_struct([ordering, *ties])} END"


def digest(expressions: Sequence[str]) -> str:
    """32 hexadecimal digits that identify these values, and tell null from empty."""
    return f"left(sha2(to_json({_struct(expressions)}, {STATE_JSON}), 256), 32)"


def _struct(expressions: Sequence[str]) -> str:
    fields = (f"'v{index}', {expression}" for index, expression in enumerate(expressions))
    return f"named_struct({', '.join(fields)})"


def _total(name: str, of_events: str, kind: str) -> Partial:
    # A sum of decimal sums is wider than its terms. The cast back fails where Spark's sum would.
    return Partial(name, of_events, f"CAST(sum({name}) AS {kind})")


def _sum(name: str, value: str, where: str, kind: DataType) -> tuple[Partial, ...]:
    """The partials of a sum. A batch's sum may overflow `kind`; only the merged one must fit."""
    from pyspark.sql.types import DecimalType, LongType

    spelled, has_terms = kind.simpleString(), f"count({name}) > 0"
    if isinstance(kind, LongType):
        total = sums.required(f"try_cast(sum({name}) AS bigint)", has_terms, spelled)
        return (Partial(name, f"sum({sums.widened(value)}) {where}", total),)
    if not (isinstance(kind, DecimalType) and kind.precision == 38):
        return (_total(name, f"sum({value}) {where}", spelled),)
    halves, carry = sums.Halves(kind.scale), f"{name}_high"
    high = f"(sum({halves.high(name)}) + coalesce(sum({carry}), 0))"
    total = sums.required(halves.joined(high, f"sum({halves.low(name)})"), has_terms, spelled)
    return (
        Partial(name, f"CAST(sum({halves.low(value)}) {where} AS {spelled})", total),
        Partial(carry, f"sum({halves.high(value)}) {where}", "CAST(NULL AS int)"),
    )


def _extreme_by(call: Call, name: str) -> Split:
    value, ordering = call.arguments[0], tie_broken(str(call.arguments[1]), EVENT_ORDER)
    extreme, at = call.name.removesuffix("_by"), f"{name}_at"
    chosen = Partial(
        name, f"{call.name}({value}, {ordering}) {call.filter}", f"{call.name}({name}, {at})"
    )
    rank = Partial(at, f"{extreme}({ordering}) {call.filter}", f"{extreme}({at})")
    return Split((chosen, rank), chosen.merged)


def _count_distinct(call: Call, name: str, kind: DataType) -> Split:
    values = [f"({argument})" for argument in call.arguments]
    present = " AND ".join(f"{value} IS NOT NULL" for value in values)
    hashed = digest([f"'{name}'", *map(_without_negative_zero, values, _field_types(kind))])
    count = _total(name, "0L", "bigint")
    hashes = f"collect_set(CASE WHEN {present} THEN {hashed} END) {call.filter}"
    return Split((count,), count.merged, hashes)


def _without_negative_zero(value: str, kind: DataType) -> str:
    """Normalizes -0.0 to 0.0, which are one value to DISTINCT though their JSON differs."""
    from pyspark.sql.types import ArrayType, DoubleType, FloatType, StructType

    if isinstance(kind, DoubleType | FloatType):
        return f"({value} + 0D)"
    if isinstance(kind, ArrayType):
        return f"transform({value}, e -> {_without_negative_zero('e', kind.elementType)})"
    if isinstance(kind, StructType):
        fields = [_without_negative_zero(f"{value}.{quote(f.name)}", f.dataType) for f in kind]
        return f"if({value} IS NULL, NULL, {_struct(fields)})"
    return value


def _average(call: Call, name: str, kind: DataType) -> Split:
    from pyspark.sql.types import DecimalType, DoubleType

    mean_type, sum_type = _field_types(kind)
    value = str(call.arguments[0])
    if isinstance(mean_type, DoubleType):  # Spark averages integers as doubles too
        value, sum_type = f"CAST({value} AS double)", mean_type
    total, *carry = _sum(name, value, call.filter, sum_type)
    count = _total(f"{name}_n", f"count({value}) {call.filter}", "bigint")
    divisor = f"nullif({count.merged}, 0)"
    if isinstance(mean_type, DecimalType) and isinstance(sum_type, DecimalType):
        mean = sums.quotient(total.merged, divisor, sum_type.scale, mean_type.scale)
    else:
        mean = f"{total.merged} / {divisor}"
    return Split((total, *carry, count), f"CAST({mean} AS {mean_type.simpleString()})")


def _field_types(kind: DataType) -> list[DataType]:
    from pyspark.sql.types import StructType

    assert isinstance(kind, StructType)
    return [field.dataType for field in kind]
