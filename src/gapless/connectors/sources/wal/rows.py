"""Encodes a table's changes as the rows that a load would read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from gapless.connectors.sources.rows import Row
from gapless.connectors.sources.wal.pgoutput import UNCHANGED, Change, Relation, Values
from gapless.connectors.sources.wal.table import CapturedTable
from gapless.errors import InvalidInput


class RowChange(Struct, frozen=True, gc=False):
    """What a change does to one key. A change of key is a delete and then an insert."""

    change: Change
    row: Row
    is_delete: bool = False
    unchanged: Sequence[str] = ()
    """The columns that `row` lacks, because the change left their TOASTed values out."""
    former_key: str | None = None
    """The key that the row had before, if that was another."""
    key_values: Sequence[str] = ()


class ChangeEncoder:
    def __init__(
        self,
        table: CapturedTable,
        encode: Callable[[Sequence[Sequence[Any]]], list[Row]],
        renamed: Mapping[str, str],
    ) -> None:
        self._table, self._encode, self._renamed = table, encode, renamed
        self.columns = list(table.layout.columns)

    def rows(self, changes: Sequence[Change], is_covered: bool) -> list[RowChange]:
        """Encodes changes of one relation. It may lack columns only if a reconcile covers them."""
        relation, layout = changes[0].relation, self._table.layout
        places = self._places(relation)
        if not is_covered:
            places |= self._places_by_order(relation)
        missing = [name for name in layout.columns if name not in places]
        if missing and (not is_covered or set(missing) & set(layout.key)):
            raise InvalidInput(f"A change in the WAL has no column {missing[0]!r}. Undo the cause.")
        key_places = [places[name] for name in layout.key]
        tuples: list[Values] = []
        plans: list[tuple[Change, bool, Sequence[str], bool]] = []
        for change in changes:
            old, new, unchanged = change.old, change.new, ()
            if new and UNCHANGED in new:
                new, unchanged = _without_unchanged(new, old, places)
            has_moved = False
            if old and (new is None or any(old[at] != new[at] for at in key_places)):
                tuples.append([v if at in key_places else None for at, v in enumerate(old)])
                plans.append((change, True, (), False))
                has_moved = True
            if new:
                tuples.append(new)
                plans.append((change, False, unchanged, has_moved))
        sent = list(zip(*tuples, strict=True))
        columns = {
            name: self._table.as_selected(relation.types[places[name]], sent[places[name]])
            if name in places
            else [None] * len(tuples)
            for name in layout.columns
        }
        rows, encoded = self._encode(list(columns.values())), list[RowChange]()
        for n, (change, is_delete, lacks, has_moved) in enumerate(plans):
            former = rows[n - 1].key if has_moved else None
            if former == rows[n].key:  # as for 1.0 and 1.00
                former = None
                encoded.pop()
            key = [str(columns[name][n]) for name in layout.key] if lacks else ()
            encoded.append(RowChange(change, rows[n], is_delete, lacks, former, key))
        return encoded

    def reselect(self, changes: Sequence[RowChange]) -> dict[str, bytes]:
        """The payloads that these changes' rows have in the table now, if they are still there."""
        keys = {tuple(each.key_values) for each in changes}
        columns = self._table.reselect(keys, {each.change.transaction.xid for each in changes})
        return {row.key: row.payload for row in self._encode(columns)}

    def _places(self, relation: Relation) -> dict[str, int]:
        """Where the relation has each selected column, under its present name or a former one."""
        sent = {name: at for at, name in enumerate(relation.names)}
        places = {self._renamed[name]: at for name, at in sent.items() if name in self._renamed}
        return {n: at for n, at in (places | sent).items() if n in self._table.layout.columns}

    def _places_by_order(self, relation: Relation) -> dict[str, int]:
        """Finds the columns that had other names for a while, as before a rename was undone."""
        names = self._table.streamed_columns
        if len(names) != len(relation.names):
            return {}
        return {
            name: at
            for at, (name, sent) in enumerate(zip(names, relation.names, strict=True))
            if name in self.columns and name not in relation.names and sent not in names
        }


def _without_unchanged(
    new: Values, old: Values | None, places: Mapping[str, int]
) -> tuple[Values, Any]:
    """Fills in what the replica identity has, and names the selected columns that remain."""
    filled = [(old and old[at]) if value is UNCHANGED else value for at, value in enumerate(new)]
    return filled, [n for n, at in places.items() if new[at] is UNCHANGED and filled[at] is None]
