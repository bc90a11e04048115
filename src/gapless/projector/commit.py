"""Commits one batch: rows, saved state, quarantine and cursors, in one transaction."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from gapless.errors import Superseded
from gapless.projector.staging import Staged
from gapless.tables.models import generations
from gapless.tables.models.cursor import Cursor, without_vanished
from gapless.tables.models.models import Generation, Models
from gapless.tables.models.quarantine import Entry
from gapless.tables.projections.plan import Changes

_MERGE_SECONDS = 120


class Commit:
    """Create it before the batch reads anything but the generation.

    With a `share` of the partitions, other processes commit too. That is no reason to give up, as
    long as all that this batch has read is found unchanged under the generation's lock.
    """

    def __init__(
        self,
        models: Models,
        generation: Generation,
        log: str,
        partitions: int,
        mine: Collection[int],
    ) -> None:
        self.models, self.generation, self.log = models, generation, log
        self.share = mine if len(mine) < partitions else None
        self._partitions = partitions
        self._listed = models.quarantine(generation).states(mine) if self.share else None
        self._looked_up: dict[str, str | None] = {}

    def look_up_state(self, keys: Sequence[str]) -> dict[str, str]:
        saved = self.models.look_up_state(self.generation, keys)
        if self.share:
            self._looked_up |= {key: saved.get(key) for key in keys}
        return saved

    def version(self, generation: Generation) -> object:
        """Return a value that changes when anyone acts on this process's partitions, only then."""
        if not self.share:
            return generation.revision
        return generation.id, self.share, self.models.quarantine(generation).states(self.share)

    def rehearse(self, changes: Changes) -> None:
        """Raise what the commit would raise, and roll back."""
        with self._applying(changes, commit=False):
            pass

    def __call__(
        self,
        changes: Changes | Staged | None,
        cursors: Mapping[int, Cursor],
        aside: Sequence[Entry] = (),
        applied: Sequence[str] = (),
    ) -> None:
        with self._applying(changes, commit=True) as now:
            self.models.quarantine(now).remove(applied)
            self.models.quarantine(now).put(aside)
            merged = now.cursors.get(self.log, {}) | dict(cursors)
            kept = without_vanished(merged, lambda: self._partitions)
            self.models.save_cursors(now, {self.log: kept})

    @contextmanager
    def _applying(self, changes: Changes | Staged | None, commit: bool) -> Iterator[Generation]:
        models = self.models
        with models.committing(self.generation, commit=commit, unless=self._is_untouched) as now:
            if isinstance(changes, Staged):
                changes.apply(models, now)
            elif changes:
                current = changes if now is self.generation else self._on_top(changes)
                generations.apply(models, now, current)
            yield now

    def _is_untouched(self, now: Generation) -> bool:
        before, share = self.generation, self.share or ()
        return (
            bool(share)
            and not (now.is_paused or now.is_yielding)
            and all(now.cursor(self.log, p) == before.cursor(self.log, p) for p in share)
            and self.models.quarantine(now).states(share) == self._listed
        )

    def _on_top(self, changes: Changes) -> Changes:
        """Return the changes on top of the state that other processes have saved meanwhile."""
        saved = self.models.look_up_state(self.generation, list(self._looked_up))
        if all(saved.get(key) == was for key, was in self._looked_up.items()):
            return changes
        if changes.again is None:
            raise Superseded(f"Another process has changed {self.generation.name} meanwhile.")
        self.models.database.allow_pause(_MERGE_SECONDS)
        return changes.again(self.look_up_state)
