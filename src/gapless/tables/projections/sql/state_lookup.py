"""Joins a batch's groups with their saved state, on the driver or on executors."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from gapless.tables.projections.plan import StateLookup
from gapless.tables.projections.sql.aggregates import GROUP

ENTRY, IS_SAVED = "_gapless_entry", "_gapless_is_saved"


def with_saved(touched: pa.Table, distinct: Sequence[str], look_up_state: StateLookup) -> pa.Table:
    """A row for each of the batch's groups, each group's saved state, and each new `ENTRY`.

    A value's entry is its group's hash and its own, so a batch looks up only what it holds. Each
    `distinct` column changes from a list of values to how many of them are new.
    """
    groups: list[str] = touched[GROUP].to_pylist()
    entries = {
        name: [
            [group + value for value in values]
            for group, values in zip(groups, touched[name].to_pylist(), strict=True)
        ]
        for name in distinct
    }
    values = [entry for per_group in entries.values() for each in per_group for entry in each]
    saved = look_up_state([*groups, *values])
    known = [index for index, group in enumerate(groups) if group in saved]
    own = touched.drop_columns(list(distinct))
    earlier = own.take(pa.array(known, pa.int64())).drop_columns("state")
    states = pa.array([saved[groups[i]] for i in known], pa.string())
    earlier = earlier.append_column("state", states).append_column(
        IS_SAVED, pa.repeat(True, len(known))
    )
    for name, per_group in entries.items():
        unseen = [sum(entry not in saved for entry in each) for each in per_group]
        own = own.append_column(name, pa.array(unseen, pa.int64()))
    first_seen = pa.table({ENTRY: pa.array([e for e in values if e not in saved], pa.string())})
    return pa.concat_tables([own, earlier, first_seen], promote_options="default")


def in_batches(
    distinct: Sequence[str], look_up_state: StateLookup, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield from with_saved(pa.table(batch), distinct, look_up_state).to_batches()
