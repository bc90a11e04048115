"""Sums that overflow only if the total does not fit, whatever the order of their terms.

Spark keeps a running sum in the result's type, so it fails on the largest bigint, 5 and -10, and
not on the same terms in reverse. Here integers are added as decimals. A decimal with no wider type
is split into a high and a low part, which are added apart.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from gapless.tables.projections.sql.source import Call, Edit, TextSpan, calls, tokenized

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_ADDING = ("sum", "try_sum", "avg", "mean", "try_avg")
_PROBE = re.compile(r"\(_gapless_term (\d+) = \)\) cast\(null as (\w+(?:\(\d+,\d+\))?)\)")
_WIDE_DIGITS = 29
"""From here on, Spark's sum of decimals has fewer than ten digits to spare."""


@dataclass(frozen=True)
class Halves:
    """A decimal(38, scale) as `high` times `unit`, plus `low`. Each has 20 digits at most."""

    scale: int

    @property
    def unit(self) -> str:
        shift = 20 - self.scale
        return f"{10**shift}BD" if shift >= 0 else f"0.{'1'.zfill(-shift)}BD"

    def high(self, value: str) -> str:
        return f"CAST(({value}) div {self.unit} AS decimal(20,0))"

    def low(self, value: str) -> str:
        return f"(({value}) % {self.unit})"

    def joined(self, high: str, low: str) -> str:
        """The total of these two sums, or null if it does not fit."""
        carried = f"({high} + {self.high(low)})"
        # The low part may have the other sign, so one unit is added last.
        one = f"CAST(sign({carried}) AS int)"
        most = f"try_multiply({carried} - {one}, {self.unit})"
        rest = f"{self.low(low)} + {one} * {self.unit}"
        return f"try_cast(try_add({most}, {rest}) AS decimal(38,{self.scale}))"


def widened(value: str) -> str:
    """An integer in a type whose sum cannot overflow."""
    return f"CAST({value} AS decimal(20,0))"


def required(total: str, has_terms: str, kind: str) -> str:
    """`total`, which is null where it does not fit, or else an error."""
    fix = "CAST its argument to " + ("decimal(38,0)" if kind == "bigint" else "a smaller scale")
    error = f"raise_error('[ARITHMETIC_OVERFLOW] A sum does not fit {kind}. {fix}.')"
    return f"coalesce({total}, IF({has_terms}, {error}, NULL))"


def quotient(total: str, count: str, scale: int, wanted_scale: int) -> str:
    """`total / count` as text, rounded half up exactly once, as Spark's avg rounds it.

    Spark's `/` would round at a scale of its own first, and overflow on large values. So this is
    a long division of whole numbers in two steps: the last 18 digits, and those before them.
    """
    shift = 10 ** (wanted_scale - scale)
    digits = f"CAST(translate(CAST({total} AS string), '-.', '') AS decimal(38,0))"
    block = f"({count} * {10**18 // shift}BD)"
    rest = f"({digits} % {block})"
    high = f"CAST(({digits} - {rest}) / {block} AS decimal(20,0))"
    low = f"({rest} * {2 * shift}BD + {count}) div (2 * {count})"
    sign = f"if({total} < 0, '-', '')"
    return f"concat({sign}, CAST({high} * {10**18}BD + {low} AS string), 'E-{wanted_scale}')"


def order_independent(spark: SparkSession, sql: str) -> str:
    """The query, with a fallback for each sum or average that overflows only on the way."""
    query, found = _sums(sql)
    if not found:
        return sql
    kinds = _argument_types(spark, query, found)

    def rewritten(span: TextSpan) -> str:
        edits = []
        for call in (c for c in found if span.holds(c.span.start) and c.span.start in kinds):
            tail = _clauses(query, call)
            clauses = rewritten(tail) if tail else ""
            if text := _exact(call, rewritten(call.arguments[0]), clauses, kinds):
                edits.append((call.span.start, tail.end if tail else call.span.end, f" {text} "))
        return span.edited(edits)

    return rewritten(query)


@lru_cache(maxsize=1024)
def _sums(sql: str) -> tuple[TextSpan, list[Call]]:
    query = tokenized(sql)
    return query, [c for c in calls(query) if c.name in _ADDING and len(c.arguments) == 1]


def _argument_types(spark: SparkSession, query: TextSpan, found: list[Call]) -> dict[int, str]:
    """Each argument's type by its call's start, read from how Spark casts a NULL beside it."""
    edits: list[Edit] = []
    for call in found:
        start, end = call.arguments[0].start, call.arguments[0].end
        probe = f" IF('_gapless_term {call.span.start}' = '', NULL, "
        edits += [(start, start, probe), (end, end, ")")]
    spark.conf.set("spark.sql.debug.maxToStringFields", str(2**31 - 1))
    [(plan,)] = spark.sql(f"EXPLAIN EXTENDED {query.edited(edits)}").collect()
    return {int(start): kind for start, kind in _PROBE.findall(plan)}


def _clauses(query: TextSpan, call: Call) -> TextSpan:
    """The FILTER and OVER clauses that follow a call's arguments."""
    rest = query[sum(token.start < call.arguments[0].end for token in query.tokens) + 1 :]
    length = sum(token.start < call.span.end for token in rest.tokens)
    if rest[length:].starts_with("OVER"):
        window = rest[length + 1 :]
        length += len(window.bracketed()) + 3 if window.starts_with("(") else 2
    return rest[:length]


def _exact(call: Call, value: str, clauses: str, kinds: Mapping[int, str]) -> str | None:
    """The overflow-safe form of a call, or None where the order of the terms cannot matter."""
    kind, distinct = kinds[call.span.start], "DISTINCT " * call.distinct
    is_sum = call.name.endswith("sum")

    def of(function: str, argument: str) -> str:
        return f"{function}({distinct}{argument}) {clauses}"

    def summed(part: Callable[[str], str], scale: int) -> str:
        if not call.distinct:
            return of("sum", part(value))
        wide = f"AS decimal(38,{scale}))"
        add = f"(_gapless_sum, _gapless_x) -> CAST(_gapless_sum + {part('_gapless_x')} {wide}"
        return f"aggregate(collect_set({value}) {clauses}, CAST(0 {wide}, {add})"

    count = of("count", value)
    digits = [int(number) for number in re.findall(r"\d+", kind)]
    if kind == "bigint" and is_sum:
        total = f"try_cast({of('sum', widened(value))} AS bigint)"
    elif kind.startswith("decimal") and digits[0] >= _WIDE_DIGITS:
        halves = Halves(scale := digits[1])
        kind = f"decimal(38,{scale})"
        total = halves.joined(summed(halves.high, 0), summed(halves.low, scale))
        total = f"IF({count} > 0, {total}, NULL)"
        if not is_sum:
            wanted = min(38, scale + 4)
            kind = f"decimal({min(38, digits[0] + 4)},{wanted})"
            total = f"try_cast({quotient(total, f'nullif({count}, 0)', scale, wanted)} AS {kind})"
    else:
        return None
    total = f"coalesce({of('try_sum' if is_sum else 'try_avg', value)}, {total})"
    return total if call.name.startswith("try_") else required(total, f"{count} > 0", kind)
