"""Saves a relation as a bag: one entry for each different row, with its number of copies.

An entry's key is a prefix, which a range scan finds, and then the digest of the row. Its state is
the number of copies, the number of the row's matches in an outer join, and the row as JSON.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import types as t

from gapless.errors import GaplessError
from gapless.tables.operators import encoding
from gapless.tables.operators.base import DAMAGED, ENTRY, IS_WRITTEN, KEY, STATE, Column
from gapless.tables.spark.catalyst.expressions import WEIGHT, numbered

ROW, OLD, NEW, MATCHES = "row", "old", "new", "matches"


def keyed(
    change: DataFrame, columns: Sequence[Column], prefix: str, key: str, rank: str = "''"
) -> DataFrame:
    """A change of these first columns, as `merged` takes it. `key` and `rank` are SQL."""
    row = encoding.encoded(numbered(len(columns)), (each.type for each in columns))
    rows = change.selectExpr(f"{key} AS {KEY}", f"{rank} AS rank", f"{row} AS {ROW}", WEIGHT)
    entry = f"concat('{prefix}', {KEY}, rank, {encoding.row_digest(ROW)}) AS {ENTRY}"
    return rows.selectExpr(KEY, entry, ROW, WEIGHT)


def consolidated(changes: pa.Table) -> pa.Table:
    """One row for each entry whose number of copies changes."""
    totals = [(ROW, "one"), (WEIGHT, "sum")]
    rows = changes.group_by(ENTRY, use_threads=False).aggregate(totals)
    rows = pa.table({ENTRY: rows[ENTRY], ROW: rows[f"{ROW}_one"], WEIGHT: rows[f"{WEIGHT}_sum"]})
    return rows.filter(pc.not_equal(rows[WEIGHT], 0))


def merged(changes: pa.Table, saved: Mapping[str, str]) -> pa.Table:
    """Each changed or saved entry with its row, its `OLD` and `NEW` copies and its old `MATCHES`.

    `changes` are consolidated, and `saved` has every one of their entries that exists.
    """
    parts = pc.split_pattern(pa.array(saved.values(), pa.string()), " ", max_splits=2)
    try:
        old, matches, rows = (pc.list_element(parts, index) for index in range(3))
        old, matches = old.cast(pa.int64()), matches.cast(pa.int64())
    except pa.ArrowInvalid as error:
        raise GaplessError(DAMAGED) from error
    entries = pa.array(saved, pa.string())
    added = pc.fill_null(changes[WEIGHT].take(pc.index_in(entries, changes[ENTRY])), 0)
    unsaved = changes.filter(pc.invert(pc.is_in(changes[ENTRY], entries)))
    zeros, names = pa.repeat(0, unsaved.num_rows), [ENTRY, ROW, OLD, NEW, MATCHES]
    both = pa.concat_tables(
        [
            pa.table([entries, rows, old, pc.add(old, added), matches], names),
            pa.table([unsaved[ENTRY], unsaved[ROW], zeros, unsaved[WEIGHT], zeros], names),
        ]
    )
    if (pc.min(both[NEW]).as_py() or 0) < 0:
        raise GaplessError(DAMAGED)
    return both


def with_writes(rows: pa.Table) -> pa.Table:
    """Adds the state of each row whose copies have changed."""
    is_written = pc.not_equal(rows[OLD], rows[NEW])
    state = pc.binary_join_element_wise(rows[NEW].cast(pa.string()), "0", rows[ROW], " ")
    state = pc.if_else(pc.and_(is_written, pc.greater(rows[NEW], 0)), state, None)
    return rows.append_column(STATE, state).append_column(IS_WRITTEN, is_written)


def state(copies: str, matches: str = "0") -> str:
    """The same state as `with_writes` gives, in Spark SQL."""
    return f"IF({copies} > 0, concat_ws(' ', string({copies}), string({matches}), {ROW}), NULL)"


def decoded(
    rows: DataFrame,
    columns: Sequence[Column],
    *kept: str,
    names: Sequence[str] = (),
    mode: str = "FAILFAST",
) -> DataFrame:
    """The columns that `ROW` holds, and then the `kept` ones."""
    kinds, names = [each.type for each in columns], names or numbered(len(columns))
    values = (f"{encoding.field('parsed', n, kind)} AS {names[n]}" for n, kind in enumerate(kinds))
    parsed = rows.selectExpr("*", f"{encoding.parsed(ROW, kinds, mode)} AS parsed")
    return parsed.selectExpr(*values, *kept)


def audited(entries: DataFrame, prefix: str, columns: Sequence[Column]) -> DataFrame:
    """For `Operator.decoded`. An array is sorted, since a collected one has no fixed order."""
    rows = entries.where(f"startswith({ENTRY}, '{prefix}')").selectExpr(
        ENTRY,
        f"try_cast(substring_index({STATE}, ' ', 1) AS bigint) AS {WEIGHT}",
        f"get(split({STATE}, ' ', 3), 1) AS {MATCHES}",
        f"get(split({STATE}, ' ', 3), 2) AS {ROW}",
    )
    rows = decoded(rows, columns, ENTRY, WEIGHT, MATCHES, mode="PERMISSIVE")
    values = [
        f"sort_array({name}) AS {name}"
        if isinstance(each.type, t.ArrayType) and not encoding.contains(each.type, t.MapType)
        else name
        for name, each in zip(numbered(len(columns)), columns, strict=True)
    ]
    return rows.selectExpr(ENTRY, WEIGHT, MATCHES, *values)
