"""A DataFrame function gives rows for events, and a SQL plan over those rows merges them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapless.errors import GaplessError, InvalidInput, Rejected, did_you_mean
from gapless.schema import code
from gapless.schema.catalog import described
from gapless.schema.decoding import text
from gapless.schema.types import META_COLUMNS, Scalar, quote
from gapless.tables.projections import sql
from gapless.tables.projections.plan import EXACT_JSON, Changes, Plan, StateLookup, storable
from gapless.tables.projections.python.decorators import FrameDeclaration

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

ROWS = "function_rows"
_ACROSS_ROWS = re.compile(
    r"^[ :+-]*(Aggregate|Window|Join|GlobalLimit|Offset|Tail|Deduplicate|Distinct|Except|Intersect"
    r"|Sample|FlatMap\w*Groups\w*|Range|Relation)\b",
    re.MULTILINE,
)
_CLOCK = re.compile(r"\b(current_date|current_timestamp|localtimestamp|now|curdate)\(")
_NOT_ABOUT_VALUES = ("ImportError", "ModuleNotFoundError", "MemoryError", "OSError")


@dataclass(frozen=True)
class FramePlan:
    root: Path
    function: Callable[[DataFrame], Any]
    spec: FrameDeclaration
    types: frozenset[str] | None
    columns: Sequence[str]
    """The payload's columns that the function gets, which are those in the fingerprint."""
    fingerprint: str

    @property
    def logs(self) -> tuple[str, ...]:
        return (self.spec.log,)

    @property
    def key(self) -> tuple[str, ...] | None:
        return None if self.spec.merge == "append" else self.spec.key

    @property
    def ordered(self) -> bool:
        return self.spec.merge == "latest"

    def explain(self) -> str:
        spec, per = self.spec, ", ".join(self.spec.key) or "table"
        if spec.merge == "append":
            kept = "Each is added, and no state is kept."
        elif isinstance(spec.merge, Mapping):
            totals = ", ".join(f"{total}({name})" for name, total in spec.merge.items())
            kept = f"They are merged into one row per {per}: {totals}."
        else:
            kept = f"Per {per}, the one with the greatest {', '.join(spec.by)} is kept"
            kept += f", unless it is {spec.deleted}." if spec.deleted else "."
        return f"{self.function.__name__}() turns events of log {spec.log!r} into rows. {kept}"

    def answer(self, logs: Mapping[str, DataFrame]) -> DataFrame:
        events = logs[self.spec.log]
        self._require_row_by_row(events)
        rows = self._rows(events)
        if self.spec.merge == "append":
            return rows
        plan, rows = self._merging(rows)
        return plan.answer({ROWS: rows})

    def step(self, events: DataFrame, look_up_state: StateLookup) -> Changes:
        with _blaming_values():
            rows = self._rows(events)
            if self.spec.merge == "append":
                return Changes(storable(rows).toArrow())
            plan, rows = self._merging(rows)
            return plan.step(rows, look_up_state)

    def _rows(self, events: DataFrame) -> DataFrame:
        from pyspark import cloudpickle
        from pyspark.sql import DataFrame

        for module in code.modules(self.root).values():  # so that the function's UDFs can travel
            cloudpickle.register_pickle_by_value(module)  # type: ignore[no-untyped-call]
        given = of_types(events, self.types).select(*map(quote, [*self.columns, *META_COLUMNS]))
        try:
            rows = self.function(given)
            if not isinstance(rows, DataFrame):
                raise TypeError(f"it returned {type(rows).__name__}, and not a DataFrame")
        except Exception as error:
            if type(error).__module__.startswith(("pyspark", "py4j")):
                raise
            raise InvalidInput(f"{self.function.__name__}() failed: {described(error)}") from error
        return rows

    def _require_row_by_row(self, events: DataFrame) -> None:
        """Refuses a function whose rows would depend on how events are split into batches."""
        nothing = events.sparkSession.createDataFrame([], events.schema)
        plan = self._rows(nothing)._jdf.queryExecution().analyzed()
        name, tree = self.function.__name__, plan.treeString()
        if found := _ACROSS_ROWS.search(tree):
            raise InvalidInput(
                f"{name}() looks beyond one event ({found[1]}), so its rows would depend on the "
                "batch. Use merge= for totals, a fold for state, or a recomputed SQL projection."
            )
        if not plan.deterministic() or _CLOCK.search(tree):
            raise InvalidInput(
                f"{name}() uses chance or the clock, so a rebuild would give other rows. "
                "Put that value in the event, or use _time."
            )

    def _merging(self, rows: DataFrame) -> tuple[Plan, DataFrame]:
        """The SQL plan that merges the rows, and the rows with safe column names for it."""
        spec = self.spec
        plain = {name: f"_gapless_column_{i}" for i, name in enumerate(rows.columns)}

        def column(name: str) -> str:
            if name not in plain:
                raise InvalidInput(
                    f"{self.function.__name__}() must return a column {name!r}. "
                    + did_you_mean(name, plain)
                )
            return plain[name]

        having = ""
        if isinstance(spec.merge, Mapping):
            values = {name: f"{total}({column(name)})" for name, total in spec.merge.items()}
        else:
            rank = f"struct({', '.join(map(column, spec.by))})"
            others = (name for name in plain if name not in (*spec.key, spec.deleted))
            values = {name: f"max_by({plain[name]}, {rank})" for name in others}
            if spec.deleted:
                having = f"HAVING max_by({column(spec.deleted)}, {rank}) IS NOT TRUE"
        selected = {name: column(name) for name in spec.key} | values
        query = (
            f"SELECT {', '.join(f'{value} AS {quote(name)}' for name, value in selected.items())} "
            f"FROM {ROWS} {'GROUP BY ' * bool(spec.key)}{', '.join(map(column, spec.key))} {having}"
        )
        # The plan breaks ties by these two. Rows may not have them, so their content decides.
        content = f"xxhash64(to_json(struct(*), {EXACT_JSON}))" if self.ordered else "0L"
        ranked = rows.toDF(*plain.values())
        ranked = ranked.selectExpr("*", "0L AS _partition", f"{content} AS _position")
        return sql.make_plan(query, lambda _: dict.fromkeys(plain.values(), Scalar.STRING)), ranked


def of_types(events: DataFrame, types: frozenset[str] | None) -> DataFrame:
    if types is None:
        return events
    return events.where(f"_type IN ({', '.join(map(text, sorted(types)))})")


@contextmanager
def _blaming_values() -> Iterator[None]:
    """Raises an exception in a UDF as `Rejected`, since its input event is the cause."""
    from gapless.tables.spark.session import translating

    try:
        with translating():
            yield
    except GaplessError as error:
        cause = str(error.__cause__)
        is_from_udf = type(error) is GaplessError and "Traceback (most recent call last)" in cause
        if not is_from_udf or any(kind in cause for kind in _NOT_ABOUT_VALUES):
            raise
        raise Rejected(f"A Python function failed: {error}") from error
