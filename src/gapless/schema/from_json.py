"""Decodes JSON payloads with Spark's `from_json`, and reports the values that it would misread."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gapless.schema import types
from gapless.schema.decoding import META, PROBLEM, case_when, text
from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.types import ArrayType, Columns, DecimalType, Scalar, StructType, Type, quote

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Case = tuple[str, str]
"""A condition, and the problem that it shows, both as SQL."""

_SPARE_DIGITS = 10
_OPTIONS = f"map('columnNameOfCorruptRecord', '{PROBLEM}', 'allowSingleQuotes', 'false')"
_NO_OBJECT = "The payload is not one JSON object whose fields have the schema's types."


@dataclass(frozen=True)
class _Misreading:
    """A kind of value that Spark would silently read as another value."""

    concerns: Callable[[Type], bool]
    sign: str
    """A pattern that such a payload matches. Most others then need no second parse."""
    value: str
    reason: str


_MISREADINGS = (
    _Misreading(  # "12,50" would be 1250
        lambda of: isinstance(of, DecimalType),
        r'"(?!,")[-+\p{Nd}.eE]*(,[-+\p{Nd}.,eE]*"|[-+\p{Nd}.,eE]*\\u)',
        ",",
        "has a comma in a number. Write it with a decimal point alone",
    ),
    _Misreading(  # as seconds, microseconds would overflow and wrap around
        lambda of: of is Scalar.TIMESTAMP,
        r"[:,\[]\s*-?\d{13}",
        r"^-?\d{13,}$",
        "is too large for seconds since 1970. Declare it as bigint, and convert it in the query",
    ),
)


@dataclass(frozen=True)
class JsonColumns:
    """The decoder of a log whose events are all JSON objects with these columns."""

    columns: Columns
    fingerprint = ""

    def decode(self, events: DataFrame) -> DataFrame:
        parsed = events.selectExpr("*", *parse_json(self.columns, "payload", "parsed"))
        values = (f"{json_field(self.columns, 'parsed', n)} AS {quote(n)}" for n in self.columns)
        problem = json_problem(self.columns, "payload", "parsed")
        return parsed.selectExpr(*values, *META, f"{problem} AS {PROBLEM}")


def parse_json(columns: Columns, payload: str, name: str) -> list[str]:
    """Returns SQL to select before using `json_field` and `json_problem` with the same name.

    Spark rounds a number to its decimal type unasked, so decimals are read with spare digits,
    which must all be zeros. A type too wide to have spare digits is read twice.
    """
    finer = _parsed(_mapped(StructType(columns), _finer), payload)
    if _has_wide_decimal(columns):
        return [f"{_parsed(StructType(columns), payload)} AS {name}", f"{finer} AS {name}_finer"]
    return [f"{finer} AS {name}"]


def json_field(columns: Columns, name: str, column: str) -> str:
    field, of = f"{name}.value.{quote(column)}", columns[column]
    return f"try_cast({field} AS {of})" if any(_decimals(of)) else field


def json_problem(columns: Columns, payload: str, name: str) -> str:
    finer = f"{name}_finer" if _has_wide_decimal(columns) else name
    misfit = _by_texts(columns, payload, _misfits(columns, f"{name}.value", "texts", ""))
    cases = [
        (f"NOT is_valid_utf8(cast({payload} AS string))", text("The payload is not UTF-8 text.")),
        (
            f"{name}.{PROBLEM} IS NOT NULL OR {name}.value IS NULL OR {name}.ends IS NULL",
            f"coalesce({misfit}, {text(_NO_OBJECT)})",
        ),
    ]
    for column, of in columns.items():
        if test := _anywhere(f"{finer}.value.{quote(column)}", of, _is_rounded):
            cases.append((test, text(f"{column} has more digits than its type, {of}.")))
    nested = list(types.walk(StructType(columns)))
    if signs := [each.sign for each in _MISREADINGS if any(map(each.concerns, nested))]:
        is_suspect = f"cast({payload} AS string) RLIKE {text('|'.join(signs))}"
        cases.append((is_suspect, _by_texts(columns, payload, _misread(columns, "texts"))))
    return case_when(cases)


def _parsed(of: Type, payload: str) -> str:
    """Parses the payload inside another document, since Spark ignores whatever follows one."""
    schema = text(f"struct<value:{of},ends:int,{PROBLEM}:string>")
    wrapped = f"""concat('{{"value":', cast({payload} AS string), ',"ends":0}}')"""
    return f"from_json({wrapped}, {schema}, {_OPTIONS})"


def _by_texts(columns: Columns, payload: str, cases: Iterable[Case]) -> str:
    """Evaluates cases that use `texts`: the payload parsed again, with every value as a string."""
    if not (cases := list(cases)):
        return "NULL"
    texts = _parsed(_mapped(StructType(columns), lambda _: Scalar.STRING), payload)
    return f"transform(array({texts}.value), texts -> {case_when(cases)})[0]"


def _misfits(columns: Columns, values: str, texts: str, path: str) -> Iterator[Case]:
    """Finds the values that do not fit their types, which Spark reads as null."""
    for column, of in columns.items():
        value, written = f"{values}.{quote(column)}", f"{texts}.{quote(column)}"
        if isinstance(of, StructType):
            yield from _misfits(of.fields, value, written, f"{path}{column}.")
        elif of is not Scalar.STRING:
            reason = f"{path}{column} does not fit its type, {of}."
            yield f"{value} IS NULL AND {written} IS NOT NULL", text(reason)


def _misread(columns: Columns, texts: str) -> Iterator[Case]:
    for each in _MISREADINGS:

        def matches(value: str, of: Type, each: _Misreading = each) -> str | None:
            return f"{value} RLIKE {text(each.value)}" if each.concerns(of) else None

        for column, of in columns.items():
            if test := _anywhere(f"{texts}.{quote(column)}", of, matches):
                yield test, text(f"{column} {each.reason}.")


def _is_rounded(value: str, of: Type) -> str | None:
    if not isinstance(of, DecimalType):
        return None
    return f"NOT endswith(cast({value} AS string), '{'0' * (_finer_scale(of) - of.scale)}')"


def _anywhere(
    value: str, of: Type, test: Callable[[str, Type], str | None], depth: int = 0
) -> str | None:
    """Returns SQL for whether any leaf of a value passes the test, or None if it fits no leaf."""
    match of:
        case ArrayType(element):
            inner = _anywhere(f"item{depth}", element, test, depth + 1)
            return inner and f"exists({value}, item{depth} -> {inner})"
        case StructType(fields):
            tests = (_anywhere(f"{value}.{quote(n)}", t, test, depth) for n, t in fields.items())
            joined = " OR ".join(filter(None, tests))
            return f"({joined})" if joined else None
    return test(value, of)


def _finer(of: Type) -> Type:
    return DecimalType(MAX_PRECISION, _finer_scale(of)) if isinstance(of, DecimalType) else of


def _finer_scale(of: DecimalType) -> int:
    return min(MAX_PRECISION, of.scale + max(MAX_PRECISION - of.precision, _SPARE_DIGITS))


def _has_wide_decimal(columns: Columns) -> bool:
    return any(d.precision > MAX_PRECISION - _SPARE_DIGITS for d in _decimals(StructType(columns)))


def _decimals(of: Type) -> Iterator[DecimalType]:
    return (each for each in types.walk(of) if isinstance(each, DecimalType))


def _mapped(of: Type, change: Callable[[Type], Type]) -> Type:
    """Returns the type with `change` applied to each leaf."""
    match of:
        case ArrayType(element):
            return ArrayType(_mapped(element, change))
        case StructType(fields):
            return StructType({name: _mapped(t, change) for name, t in fields.items()})
    return change(of)
