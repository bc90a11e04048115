"""Runs one log's relay, for the partitions that its lease gives this process."""

import logging
import math
import time
from collections.abc import Collection
from contextlib import closing

from gapless.core import journal
from gapless.core.database import connect
from gapless.core.lease import Lease
from gapless.errors import GaplessError, StoreRewound, Unavailable
from gapless.kafka.failures import TopicMissing
from gapless.kafka.log_topic import LogTopic
from gapless.ops.runner.worker import Pace, Worker
from gapless.store import erasures, lost_cursors
from gapless.store.relay.claim import claim
from gapless.store.relay.progress import ProgressStore
from gapless.store.relay.relay import Checked, MustCheck, Relay
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds

_log = logging.getLogger(__name__)
_CHECK_BUSY_SECONDS, _CHECK_IDLE_SECONDS = 0.5, 2.0
_GATHER_SECONDS = 0.01
"""The pause after a small send, which keeps a trickle of events from using a whole core."""
_MANY = 1000
_LOOK_AGAIN_SECONDS = 300.0


class Relaying(Worker):
    def __init__(
        self, project: ProjectContext, log: str, once: bool, tables: Collection[str]
    ) -> None:
        """`tables` are the names of the project's projections."""
        super().__init__(f"relay of {log}", once)
        self._project, self._store, self._log = project, project.store, log
        self._progress_store, self._tables = ProgressStore(self._store, log), tables
        self._lease = Lease(self._store.notes, self._progress_store.job)
        self._topic = LogTopic(project.kafka, project.settings.topic(log))
        self._relay = Relay(log, self._store, self._progress_store, self._topic)
        self._goal = {p: head.position for p, head in self._store.heads(log).items()}
        self._has_topic = self._may_hurry = False
        self._may_have_reported = True
        self._checked_at = self._look_at = 0.0

    def step(self) -> Pace:
        try:
            interval = _CHECK_BUSY_SECONDS if self._relay.has_unchecked else _CHECK_IDLE_SECONDS
            if time.monotonic() > self._checked_at + interval:
                checked = self._check()
                if self.once and checked.reached_end and self._is_done(checked):
                    return Pace.DONE
                if not checked.reached_end:
                    self._checked_at = 0.0
                    return Pace.BUSY if checked.advanced else Pace.IDLE
            return self._send()
        except MustCheck:
            self._checked_at = 0.0
            return Pace.BUSY
        except BaseException as error:
            self._has_topic, self._checked_at = False, 0.0
            if isinstance(error, TopicMissing):
                return Pace.IDLE
            raise

    def on_failure(self, error: GaplessError) -> None:
        self._lease.resign()  # another process may do better
        # `status` sees a fence for itself, and a dropped log must leave no report to a namesake.
        if not isinstance(error, StoreRewound) and self._store.find_log(self._log):
            self._may_have_reported = True
            report = journal.StepReport(trouble=str(error))
            journal.record_report(self._store.notes, self._progress_store.job, report)

    def close(self) -> None:
        self._topic.close()
        self._lease.resign()

    def _check(self) -> Checked:
        log = self._store.log(self._log)
        if log.fence:
            raise StoreRewound(log.fence)
        self._check_tables()
        if not self._has_topic:
            self._topic.create(log.partitions, log.max_event_bytes)
            self._has_topic = True
        self._topic.identity = claim(self._store, self._log, self._topic)
        mine = self._lease.share(log.partitions)
        had_sent = self._relay.has_unchecked
        checked = self._relay.check(mine)
        lost_cursors.fence_if_any(self._store, self._log)
        reasons = [hold.reason for _, hold in sorted(checked.holds.items())]
        holds = " ".join(filter(None, [*reasons, checked.refusal]))
        self.trouble, self._checked_at = GaplessError(holds) if holds else None, time.monotonic()
        if self._may_have_reported:
            journal.drop_report(self._store.notes, self._progress_store.job)
            self._may_have_reported = False
        # If nothing sent is visible yet, hurrying would flood a leader whose followers lag.
        self._may_hurry = checked.advanced or not had_sent
        return checked

    def _check_tables(self) -> None:
        """Check once for tables ahead of the store, since the relay runs first after a restore.

        A relay needs no access to the read models, and must not be the one to create their tables.
        """
        if time.monotonic() < self._look_at:
            return
        store, log, self._look_at = self._store, self._log, math.inf
        try:
            with closing(connect(self._project.models_url)) as database:
                if not database.columns("_gapless_generations"):
                    return
            tables = rewinds.tables_of(store, log, self._project.models, self._tables)
            rewinds.report(store, tables, log)
            erasures.fence_if_lost(store, log, self._project.models.notes)
        except Unavailable as error:
            _log.warning("%s: the tables were not checked for lost events. %s", self.name, error)
            self._look_at = time.monotonic() + _LOOK_AGAIN_SECONDS
        except GaplessError as error:
            _log.debug("%s: the read models cannot be read: %s", self.name, error)

    def _send(self) -> Pace:
        count = self._relay.send()
        if count >= _MANY or (count and self.once):
            self._checked_at = 0.0 if self._may_hurry else self._checked_at
        elif count:
            self.stopping.wait(_GATHER_SECONDS)
        return Pace.BUSY if count else Pace.IDLE

    def _is_done(self, checked: Checked) -> bool:
        waiting = {p for p, at in self._goal.items() if checked.verified[p] < at}
        return waiting.union(() if checked.refusal else checked.purging) <= checked.holds.keys()
