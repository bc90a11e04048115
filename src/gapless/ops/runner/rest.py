"""Lets the tables that have caught up rest, so that an idle project costs a few queries in all."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gapless.core.events import Head
from gapless.errors import GaplessError
from gapless.tables.context import ProjectContext
from gapless.tables.models.models import Generation
from gapless.tables.projections.definitions import Definition

_FEW_GROUPS = 10
"""So many step without rest."""
_POLL_SECONDS, _LONGEST_SECONDS = 0.25, 60.0
_STEPS_PER_SECOND = 1.0
"""All resting groups together still take so many steps, for their timers and for erasures."""


class Watch:
    """The logs' heads and the tables' revisions, read once for all workers of a process."""

    def __init__(self, project: ProjectContext) -> None:
        self._project, self._lock, self._due = project, threading.Lock(), 0.0
        self._heads: dict[str, dict[int, Head]] = {}
        self._revisions: dict[str, object] = {}
        self.groups = 0

    def view(self, group: Sequence[Definition]) -> tuple[dict[str, dict[int, Head]], object] | None:
        """What a group's next step depends on. None if it depends on more, such as a topic."""
        if self.groups <= _FEW_GROUPS or not self._project.has_store:
            return None
        logs = {log for each in group for log in each.logs}
        if any(each.is_recomputed for each in group) or logs & self._project.settings.topics.keys():
            return None
        with self._lock:
            if time.monotonic() > self._due:
                self._poll()
            if not logs <= self._heads.keys():
                return None
            own = [(each.fingerprint, self._revisions.get(each.name)) for each in group]
            return {log: self._heads[log] for log in logs}, own

    def _poll(self) -> None:
        """After an error nobody rests, so only the tables that it concerns meet and report it."""
        self._heads = {}
        with suppress(GaplessError):
            store = self._project.store
            heads = {e.name: store.heads(e.name) for e in store.logs() if not e.fence}
            self._heads, self._revisions = heads, self._project.models.revisions()
        self._due = time.monotonic() + _POLL_SECONDS


class Rest:
    """One worker's rest. A view is taken before its step, so that no later change is missed."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._until = watch, 0.0
        self._view: tuple[dict[str, dict[int, Head]], object] | None = None

    def goes_on(self, group: Sequence[Definition]) -> bool:
        before, self._view = self._view, self._watch.view(group)
        if self._view != before:
            self._until = 0.0
        return time.monotonic() < self._until

    def begin_if_caught_up(self, live: Mapping[str, Generation]) -> None:
        if self._view and all(
            each.cursor(log, partition).head == head
            for each in live.values()
            for log in each.logs
            for partition, head in self._view[0].get(log, {}).items()
        ):
            seconds = min(_LONGEST_SECONDS, self._watch.groups / _STEPS_PER_SECOND)
            self._until = time.monotonic() + seconds
