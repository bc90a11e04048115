"""Commits one batch of a log: all of a group's rows, state, quarantine and cursors at once."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias
from uuid import uuid4

from gapless.errors import Superseded
from gapless.projector import alignment
from gapless.projector.group import Generations, Group, blaming
from gapless.projector.staging import Staged
from gapless.tables.changes import Changes, State
from gapless.tables.models import generations
from gapless.tables.models.cursor import Cursor, PartitionCursors, without_vanished
from gapless.tables.models.models import Generation, Models
from gapless.tables.models.quarantine import Entry

_MERGE_SECONDS = 120

AllChanges: TypeAlias = Mapping[str, Changes | Staged]


@dataclass
class _Remembering:
    """Remembers what it has looked up. Operators that scan are never shared between processes."""

    state: State
    seen: dict[str, str | None] = field(default_factory=dict)

    def get(self, keys: Sequence[str]) -> dict[str, str]:
        saved = self.state.get(keys)
        self.seen |= {key: saved.get(key) for key in keys}
        return saved

    def scan(self, prefixes: Collection[str], first: int | None = None) -> dict[str, str]:
        raise TypeError("A table that several processes share cannot scan its state.")


class Commit:
    """Create it before the batch reads anything but the generations.

    With a `share` of the partitions, other processes commit the group's one table too. That is no
    reason to give up, as long as all that this batch has read is found unchanged under the lock.
    """

    def __init__(
        self,
        models: Models,
        group: Group,
        before: Generations,
        log: str,
        partitions: int,
        mine: Collection[int],
    ) -> None:
        self.models, self.group, self.generations, self.log = models, group, before, log
        self.share = mine if len(mine) < partitions else None
        self._partitions, self._first = partitions, before[group.names[0]]
        self._listed = models.quarantine(self._first).states(mine) if self.share else None
        self._remembering = _Remembering(models.saved(self._first))
        self.states: dict[str, State] = {
            name: self._remembering if self.share else models.saved(before[name])
            for name in group.names
        }
        own = [before[each.name] for each in group.readers(log)]
        self.start = {p: alignment.lowest(each.cursor(log, p) for each in own) for p in mine}
        """Where the batch begins."""
        self.joined = {
            each.name: {p for p in mine if alignment.is_at(each.cursor(log, p), self.start[p])}
            for each in own
        }
        """For each table that reads the log, the partitions in which it takes the batch."""

    @property
    def is_aligned(self) -> bool:
        return all(len(partitions) == len(self.start) for partitions in self.joined.values())

    @property
    def is_unsettled(self) -> bool:
        """Whether a table above the readers lacks their positions, as after it was left out."""
        return any(
            self.generations[each.name].cursor(self.log, p).head != cursor.head
            for each in self.group.members
            if self.is_aligned and each.name not in self.joined and self.log in each.logs
            for p, cursor in self.start.items()
        )

    def version(self, now: Generations) -> object:
        """Return a value that changes when anyone acts on this process's partitions, only then."""
        if not self.share:
            return [now[name].revision for name in self.group.names]
        first = now[self._first.name]
        return first.id, self.share, self.models.quarantine(first).states(self.share)

    def rehearse(self, changes: AllChanges) -> None:
        """Raise what the commit would raise, and roll back."""
        with self._applying(changes, commit=False):
            pass

    def __call__(
        self,
        changes: AllChanges,
        after: PartitionCursors,
        aside: Mapping[str, Sequence[Entry]] = {},
        applied: Mapping[str, Sequence[str]] = {},
    ) -> None:
        models, log = self.models, self.log
        with self._applying(changes, commit=True) as now:
            moved, stamps = dict[str, dict[int, Cursor]](), dict[str, str]()
            for member in self.group.members:
                name, own = member.name, now[member.name]
                stamps[name] = uuid4().hex if _has_rows(changes.get(name)) else own.stamp
                if len(now) > 1 or stamps[name] != own.stamp:
                    models.mark(own, stamps[name], {each: stamps[each] for each in member.parents})
                models.quarantine(own).remove(log, applied.get(name, ()))
                models.quarantine(own).put(aside.get(name, ()))
                if name in self.joined:
                    merged = own.cursors.get(log, {}) | self._moved(own, after)
                    moved[name] = without_vanished(merged, lambda: self._partitions)
                elif below := [moved[each] for each in member.parents if each in moved]:
                    moved[name] = alignment.common(below)
                if name in moved:
                    models.save_cursors(own, own.cursors | {log: moved[name]})

    def _moved(self, own: Generation, after: PartitionCursors) -> dict[int, Cursor]:
        joined = (p for p in after if p in self.joined[own.name])
        return {
            p: alignment.moved(own.cursor(self.log, p), self.start[p], after[p]) for p in joined
        }

    @contextmanager
    def _applying(self, changes: AllChanges, commit: bool) -> Iterator[Generations]:
        models, before = self.models, [self.generations[name] for name in self.group.names]
        with models.committing(*before, commit=commit, unless=self._is_untouched) as now:
            for name, own in changes.items():
                with blaming(name, is_by_database=True):
                    if isinstance(own, Staged):
                        own.apply(models, now[name])
                    else:
                        current = own if now[name] is self.generations[name] else self._on_top(own)
                        generations.apply(models, now[name], current)
            yield now

    def _is_untouched(self, now: Generation) -> bool:
        before, share = self._first, self.share or ()
        return (
            bool(share)
            and not (now.is_paused or now.is_yielding)
            and now.layout == before.layout
            and all(now.cursor(self.log, p) == before.cursor(self.log, p) for p in share)
            and self.models.quarantine(now).states(share) == self._listed
        )

    def _on_top(self, changes: Changes) -> Changes:
        """Return the changes on top of the state that other processes have saved meanwhile."""
        seen = self._remembering.seen
        saved = self._remembering.state.get(list(seen))
        if all(saved.get(key) == was for key, was in seen.items()):
            return changes
        if changes.again is None:
            raise Superseded(f"Another process has changed {self._first.name} meanwhile.")
        self.models.database.allow_pause(_MERGE_SECONDS)
        return changes.again(self._remembering.state)


def _has_rows(changes: Changes | Staged | None) -> bool:
    if isinstance(changes, Changes):
        return bool(changes.rows.num_rows) or changes.replaced is not None
    return changes is not None
