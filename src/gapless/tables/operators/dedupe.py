"""A foreign topic's `dedupe_by`: records with one value of a field count once.

Each value that was seen has an entry with its latest timestamp, until it has left the window.
"""

from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame

from gapless.tables.changes import State, digest
from gapless.tables.operators import repeats
from gapless.tables.operators.base import (
    ENTRY,
    IS_WRITTEN,
    KEY,
    STATE,
    Description,
    Evaluator,
    Flow,
    Operator,
    Rows,
)
from gapless.tables.projections.views import Deduplication
from gapless.tables.spark.catalyst.expressions import WEIGHT, numbered

META = ("_time", "_partition", "_position")


class Dedupe(Operator):
    """Its input has `META` and the column of the field."""

    is_append_only, hashes_floats = True, False

    def __init__(self, log: str, events: Flow, rule: Deduplication) -> None:
        super().__init__(rule.prefix, [events], events.columns)
        self.log, self.rule = log, rule

    def describe(self) -> Description:
        field, seconds = ".".join(self.rule.field), self.rule.window / 1e6
        return Description(
            f"dedupe: records with one {field} count once within {seconds:,g} s of record time",
            "a small entry for each value in the window",
            "one entry",
        )

    @property
    def layout(self) -> list[str]:
        return []

    def keyed(self, index: int, change: DataFrame) -> DataFrame:
        at = {each.name: f"c{n}" for n, each in enumerate(self.columns)}
        value = self.rule.value(at[self.rule.field[0]])
        entry = f"concat('{self.prefix}{repeats.SEEN}', {digest([value])})"
        return change.selectExpr(
            *numbered(len(self.columns)),
            f"'' AS {KEY}",  # all rows meet, since one entry counts the repeats
            f"{at['_partition']} AS partition",
            f"{at['_position']} AS position",
            f"IF({value} IS NULL, NULL, {entry}) AS {ENTRY}",
            f"unix_micros({at['_time']}) AS time",
        )

    def step(self, rows: Rows, evaluator: Evaluator) -> Rows:
        found = evaluator.with_state(partial(_first_copies, self.prefix, self.rule.window), rows)
        evaluator.save(found)
        return evaluator.change(found, self.columns)


def _first_copies(prefix: str, window: int, state: State, rows: pa.Table) -> pa.Table:
    described = ("partition", "position", ENTRY, "time")
    records = list(map(repeats.Copy, *(rows[name].to_pylist() for name in described)))
    copies, counter = [each for each in records if each.value], prefix + repeats.COUNT
    entries = state.get([counter, *{copy.value for copy in copies}])
    saved = {key: int(number) for key, number in entries.items()}
    count = saved.pop(counter, 0)
    removed, seen = repeats.find(copies, saved, window)
    written = {value: repeats.spelled(at) for value, at in seen.items() if at != saved.get(value)}
    written[counter] = str(count + len(removed))
    is_repeat = set(removed).__contains__
    weights = pa.array([int(not is_repeat(each)) for each in records], pa.int64())
    events = rows.drop_columns([KEY, *described]).append_column(WEIGHT, weights)
    writes = {
        ENTRY: list(written),
        STATE: list(written.values()),
        IS_WRITTEN: [True] * len(written),
    }
    return pa.concat_tables([events, pa.table(writes)], promote_options="default")
