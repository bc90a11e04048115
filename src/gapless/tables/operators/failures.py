"""Finds the row at which Spark has failed, behind a join, where no single event is to blame."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from pyspark.sql import DataFrame

from gapless.errors import GaplessError, Rejected
from gapless.tables.operators.base import Column, Evaluator, Operator, Rows, Source
from gapless.tables.operators.join import Join
from gapless.tables.spark import session

Row: TypeAlias = list[tuple[Column, Any]]
_NOT_ABOUT_VALUES = ("ImportError", "ModuleNotFoundError", "MemoryError", "OSError")


def about_values(error: GaplessError) -> str | None:
    """The message, if a row is the cause, as it is of most exceptions in a UDF."""
    if isinstance(error, Rejected):
        return str(error)
    cause = str(error.__cause__)
    is_from_udf = type(error) is GaplessError and "Traceback (most recent call last)" in cause
    if not is_from_udf or any(kind in cause for kind in _NOT_ABOUT_VALUES):
        return None
    return f"A Python function failed: {error}"


@dataclass(frozen=True)
class Failed:
    """The steps that follow `at` have failed on its rows, or with no `function`, `at` itself."""

    evaluator: Evaluator
    function: Callable[[DataFrame], DataFrame] | None
    rows: Rows | DataFrame
    at: Source | Operator


class RowRejected(Rejected):
    def __init__(self, message: str, failed: Failed) -> None:
        super().__init__(message)
        self._failed = failed

    def rows(self) -> list[Row]:
        """The joined row, or the rows that could not be joined. It runs Spark several times."""
        evaluator, function, rows, at = vars(self._failed).values()
        if function:
            return _shown(_fewest(evaluator, function, rows), at.columns)
        if not isinstance(at, Join):
            return []
        pair = _fewest(evaluator, at.change, at.with_matching(rows, evaluator))
        sides = (evaluator.run(None, partial(at.rows_of, side=side), pair) for side in "lr")
        return [
            row
            for each, columns in zip(sides, at.sides, strict=True)
            for row in _shown(each, columns)
        ]


def _fewest(evaluator: Evaluator, function: Callable[[DataFrame], DataFrame], rows: Rows) -> Rows:
    """The first and the last of the shortest run of rows on which the function fails."""

    def fails(start: int, end: int) -> bool:
        try:
            with session.translating():
                evaluator.run(None, function, Rows(rows.data[start:end], rows.schema, end - start))
        except GaplessError as error:
            if not about_values(error):
                raise
            return True
        return False

    end = bisect_left(range(rows.count), True, lo=1, key=partial(fails, 0))
    length = bisect_left(range(end), True, lo=1, key=lambda length: fails(end - length, end))
    places = sorted({end - length, end - 1})
    return Rows(rows.data.take(places), rows.schema, len(places))


def _shown(rows: Rows, columns: Sequence[Column]) -> list[Row]:
    return [list(zip(columns, row.values(), strict=False)) for row in rows.data.to_pylist()]
