"""The aggregates that can be merged from partial results, and so need no group's rows saved.

To add one, give it a case in `is_mergeable` and in `split`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pyspark.sql import types as t

from gapless.tables.operators import encoding
from gapless.tables.projections.sql import sums
from gapless.tables.spark.catalyst.expressions import WEIGHT
from gapless.tables.spark.catalyst.nodes import Call

EXTREMES = ("Min", "Max", "MinBy", "MaxBy")
_SIGNED = f"CAST({WEIGHT} AS decimal(10,0))"


@dataclass(frozen=True)
class Partial:
    """One value of a group's state."""

    name: str
    type: t.DataType
    of_rows: str
    """An aggregate over a batch's changes."""
    of_parts: str
    """An aggregate that merges several values of `of_rows`."""
    added: str
    """The new value, from the batch's under its name, and the saved one under `old_` and that."""
    is_saved: bool = True


@dataclass(frozen=True)
class Split:
    partials: list[Partial]
    result: Callable[[str], str]
    """The call's value, from the saved partials whose names start with this text."""


def is_mergeable(call: Call, is_append_only: bool) -> bool:
    """Doubles drift under subtraction, so their groups are computed again where rows leave."""
    if any(encoding.is_collated(each.type) for each in call.arguments):
        return False
    if call.function in ("Sum", "Average"):
        kind = call.arguments[0].type
        is_exact = isinstance(kind, t.IntegralType | t.DecimalType)
        return is_exact or (is_append_only and not isinstance(kind, t.YearMonthIntervalType))
    return call.function in ("Count", *EXTREMES)


def split(call: Call, name: str, values: list[str], is_append_only: bool) -> Split:
    """`values` are the columns of its arguments. Where rows leave, an extreme gets its `TopN`."""
    if call.function == "Count":
        return Split([count(name, values)], lambda at: f"coalesce({at}{name}, 0L)")
    if call.function in EXTREMES:
        extreme = _extreme if is_append_only else _replaced
        return Split(extreme(call, name, values), lambda at: at + name)
    kind, value, wanted = call.arguments[0].type, values[0], call.result.type
    if call.function == "Average" and is_append_only and isinstance(wanted, t.DoubleType):
        kind, value = wanted, f"double({value})"  # as Spark does, for integers too
    partials = _sum(name, value, kind)
    if call.function == "Average" or not is_append_only:
        partials.append(counted := count(f"{name}_n", [value]))
        # Once its terms have left, it is saved as if it had never had any, as the audit expects.
        partials[0] = replace(
            partials[0], added=f"IF({counted.added} = 0, NULL, {partials[0].added})"
        )

    def result(at: str) -> str:
        total, terms = at + name, f"nullif({at}{name}_n, 0)"
        if call.function == "Sum":
            fitting = f"try_cast({total} AS {wanted.simpleString()})"
            return sums.required(fitting, f"{total} IS NOT NULL", wanted.simpleString())
        if isinstance(wanted, t.DecimalType) and isinstance(kind, t.DecimalType):
            mean = sums.quotient(total, terms, kind.scale, wanted.scale)
        else:
            mean = f"{f'double({total})' if isinstance(wanted, t.DoubleType) else total} / {terms}"
        return f"CAST({mean} AS {wanted.simpleString()})"

    return Split(partials, result)


def count(name: str, values: list[str]) -> Partial:
    is_counted = " AND ".join(f"{value} IS NOT NULL" for value in values) or "true"
    added = f"coalesce(old_{name}, 0) + coalesce({name}, 0)"
    return Partial(
        name, t.LongType(), f"sum(IF({is_counted}, {WEIGHT}, 0L))", f"sum({name})", added
    )


def _sum(name: str, value: str, kind: t.DataType) -> list[Partial]:
    """A batch's sum may overflow the result's type; only the merged one must fit."""
    added = f"coalesce(old_{name} + {name}, old_{name}, {name})"
    if isinstance(kind, t.IntegralType):
        return [Partial(name, t.DecimalType(38, 0), _in_thirds(value), f"sum({name})", added)]
    if not isinstance(kind, t.DecimalType):
        wide = kind if isinstance(kind, t.DayTimeIntervalType) else t.DoubleType()
        typed = f"CAST({{}} AS {wide.simpleString()})".format
        term = f"{typed(value)} * {WEIGHT}"
        return [Partial(name, wide, typed(f"sum({term})"), f"sum({name})", added)]
    total = t.DecimalType(38, kind.scale)
    if kind.precision + 10 < 38:
        of_rows = f"CAST(sum({value} * {_SIGNED}) AS {total.simpleString()})"
        return [Partial(name, total, of_rows, f"sum({name})", added)]
    halves, carry = sums.Halves(kind.scale), f"{name}_high"
    zero = f"CAST(0 AS {total.simpleString()})"  # beside an integer, Spark would drop decimals
    low = f"coalesce({halves.low(f'old_{name}')}, {zero}) + coalesce({name}, {zero})"
    high = f"(coalesce({halves.high(f'old_{name}')}, 0) + coalesce({carry}, 0))"
    has_terms = f"coalesce(old_{name}, {name}) IS NOT NULL"
    joined = sums.required(halves.joined(high, f"({low})"), "true", total.simpleString())
    lows = f"CAST(sum({halves.low(value)} * {_SIGNED}) AS {total.simpleString()})"
    highs = f"sum({halves.high(value)} * {_SIGNED})"
    return [
        Partial(name, total, lows, f"sum({name})", f"IF({has_terms}, {joined}, NULL)"),
        Partial(carry, t.DecimalType(38, 0), highs, f"sum({carry})", "", is_saved=False),
    ]


def _in_thirds(value: str) -> str:
    """A sum of integers as a decimal. Spark adds 22 bits at a time far faster than decimals."""
    shifted = [f"shiftright(bigint({value}), {bits})" for bits in (0, 22, 44)]
    thirds = [f"({each} & {2**22 - 1})" for each in shifted[:2]] + shifted[2:]
    totals = (sums.widened(f"sum({each} * {WEIGHT})") for each in thirds)
    terms = (f"{total} * {2 ** (22 * n)}BD" for n, total in enumerate(totals))
    return f"CAST({' + '.join(terms)} AS decimal(38,0))"


def _extreme(call: Call, name: str, values: list[str]) -> list[Partial]:
    function, kind = call.function[:3].lower(), call.result.type
    best = "least" if function == "min" else "greatest"
    at, ordering = (name, kind) if len(values) == 1 else (f"{name}_at", call.arguments[1].type)
    of_rows, of_parts = f"{function}({values[-1]})", f"{function}({at})"
    rank = Partial(at, ordering, of_rows, of_parts, f"{best}(old_{at}, {at})")
    if len(values) == 1:
        return [rank]
    by = f"{function}_by({{}}, {{}})".format
    chosen = f"IF({rank.added} <=> old_{at}, old_{name}, {name})"
    return [Partial(name, kind, by(*values), by(name, at), chosen), rank]


def _replaced(call: Call, name: str, values: list[str]) -> list[Partial]:
    """The rows are the changes of each group's first row."""
    new, touched = f"first(IF({WEIGHT} > 0, {values[0]}, NULL), true)", f"{name}_touched"
    added = f"IF({touched} > 0, {name}, old_{name})"
    return [
        Partial(name, call.result.type, new, f"first({name}, true)", added),
        Partial(touched, t.LongType(), "count(*)", f"sum({touched})", "", is_saved=False),
    ]
