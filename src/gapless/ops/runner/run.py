"""Starts a worker for each log and projection, also for those that appear later, and stops them."""

import itertools
import logging
import math
import time
from collections.abc import Collection, Set
from typing import TYPE_CHECKING

from gapless.core.fair_semaphore import FairSemaphore
from gapless.core.settings import Settings
from gapless.errors import GaplessError, InvalidInput, Unavailable, did_you_mean
from gapless.kafka import properties
from gapless.kafka.local import stack
from gapless.ops.runner.relaying import Relaying
from gapless.ops.runner.rest import Watch
from gapless.ops.runner.worker import OUTAGE, PATIENCE_SECONDS, Worker
from gapless.store import dropped, erasures
from gapless.tables.context import ProjectContext
from gapless.tables.projections import definitions
from gapless.tables.projections.definitions import Definitions
from gapless.tables.spark import jvm

if TYPE_CHECKING:
    from gapless.projector.inputs.sharing import Sharing

_log = logging.getLogger(__name__)
SOURCE, RELAY, PROJECTOR, SINK = ROLES = ("source", "relay", "projector", "sink")
_SCAN_SECONDS = 1.0
_GRACE_SECONDS = 5.0
_SPARE_CONNECTIONS = 2
"""Projections leave so many pooled connections to leases, relays and sinks."""
_IDLE_STEPS_PER_SECOND = 50
"""The limit for all projections together."""


class Run:
    def __init__(
        self, project: ProjectContext, *, once: bool = False, only: Collection[str] = ()
    ) -> None:
        self._project, self._once, self._only = project, once, only
        self._relays: dict[str, Relaying] = {}
        self._log_ids: dict[str, int] = {}
        self._projections: dict[str, Worker] = {}
        self._followed: dict[str, definitions.Definition] = {}
        self._sources: dict[str, Worker] = {}
        self._sinks: dict[str, Worker] = {}
        self._erasing: dict[str, Worker] = {}
        self._sharings: dict[str, Sharing] = {}
        self._shared_watch = Watch(project)
        self._version: object = None
        self._refused: dict[str, GaplessError] = {}
        self._told: str | None = None
        # A projection may hold a connection while Spark works, so fewer than the pool's may step.
        connections = project.settings.models.max_connections
        self._turns = FairSemaphore(max(1, connections - _SPARE_CONNECTIONS))

    def __call__(self) -> list[GaplessError]:
        """Work until interrupted or, with `once`, until caught up. Return the remaining errors."""
        self._check()
        try:
            self._start_sources()
            while self._once and self._alive():  # the others' goal includes what sources bring
                self._watch()
            self._start_patiently()
            while not self._once or self._alive():
                self._watch()
                if not self._once:
                    self._scan()
        finally:
            self.stop()
        return [*self._refused.values(), *filter(None, (each.trouble for each in self.workers))]

    def start(self) -> None:
        project = self._project
        self._start_sources()
        if project.has_store and self._wants(RELAY):
            self._start_relays()
        if (version := definitions.version(project.root)) != self._version:
            self._load_projections()
            self._version = version
        for name in project.settings.sinks.keys() - self._sinks.keys():
            if self._wants(SINK, name):
                from gapless.ops.runner.sinking import Sinking

                self._sinks[name] = sink = Sinking(project, name, self._once, self._relay_is_away)
                sink.start()
        has_all_roles = project.has_store and not self._only
        if has_all_roles and not self._erasing and erasures.unfinished(project.store.notes):
            from gapless.ops.runner.erasing import Erasing

            self._erasing["erasure"] = erasing = Erasing(project, self._once)
            erasing.start()

    def stop(self) -> None:
        """A worker that is still in a batch is abandoned, which is as safe as a crash."""
        for worker in self.workers:
            worker.stopping.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in self.workers:
            worker.join(max(0.0, deadline - time.monotonic()))
        for sharing in self._sharings.values():
            sharing.sweep(everything=True)

    @property
    def events_read(self) -> int:
        """The events that its workers have read from Kafka and the store, duplicates included."""
        return sum(worker.events_read for worker in self.workers)

    @property
    def workers(self) -> list[Worker]:
        roles = (self._sources, self._relays, self._projections, self._sinks, self._erasing)
        return [*dict.fromkeys(worker for role in roles for worker in list(role.values()))]

    def _alive(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.is_alive()]

    def _wants(self, *names: str) -> bool:
        return not self._only or any(name in self._only for name in names)

    def _start_sources(self) -> None:
        project, settings = self._project, self._project.settings
        if new := [
            n for n in settings.sources if n not in self._sources and self._wants(SOURCE, n)
        ]:
            from gapless.ops.runner import sources

            made = sources.workers(project, new, self._once)
            self._sources |= made
            for worker in set(made.values()):
                worker.start()
        for name in settings.topics.keys() - self._sources.keys():
            if settings.topics[name].ingest_into and self._wants(SOURCE, name):
                from gapless.ops.runner.ingesting import Ingesting

                self._sources[name] = Ingesting(project, name, self._once)
                self._sources[name].start()

    def _start_relays(self) -> None:
        project, logs = self._project, {log.name: log.id for log in self._project.store.logs()}
        for name in [n for n in self._relays if logs.get(n) != self._log_ids[n]]:
            if self._log_ids[name] in dropped.by_id(project.store.notes):  # and not just restored
                self._relays.pop(name).stopping.set()
        self._log_ids |= logs
        new = [n for n in logs if n not in self._relays and n not in project.settings.topics]
        tables = definitions.load(project.root, project.settings).names if new else []
        for name in new:
            self._relays[name] = relay = Relaying(project, name, self._once, tables)
            relay.start()

    def _start_patiently(self) -> None:
        """Retry the start while the store is unreachable, since no worker exists yet to wait."""
        deadline = time.monotonic() + (PATIENCE_SECONDS if self._once else math.inf)
        for failures in itertools.count(1):
            try:
                return self.start()
            except Unavailable as error:
                if time.monotonic() > deadline:
                    raise
                if failures == 1:
                    _log.warning("%s Waiting.", error)
                time.sleep(OUTAGE.delay(failures))
        return None

    def _scan(self) -> None:
        """Look for new logs and projections. During a restore, that fails in many ways."""
        trouble = None
        try:
            self.start()
        except Exception as error:
            _log.debug("The error in full:", exc_info=True)
            trouble = str(error) if isinstance(error, GaplessError) else f"Unexpected {error!r}."
        told = {self._told, *(str(worker.trouble) for worker in self.workers)}
        if trouble and trouble not in told:
            _log.warning("%s Waiting.", trouble)
        self._told = trouble

    def _check(self) -> None:
        project = self._project
        properties.check(project.settings.kafka)
        project.check_reachable(project.settings.master)
        known = [*ROLES, *definitions.load(project.root, project.settings).names]
        known += [*project.settings.sources, *project.settings.topics, *project.settings.sinks]
        for name in self._only:
            if name not in known:
                raise InvalidInput(f"--only {name} names nothing. {did_you_mean(name, known)}")

    def _load_projections(self) -> None:
        project = self._project
        try:
            found = definitions.load(project.root, saved := project.read_settings())
        except InvalidInput as error:
            _log.error("%s", error)
            return
        found = _without_new_topics(found, saved.topics.keys() - project.settings.topics.keys())
        for name in sorted(_flows(saved) - _flows(project.settings)):
            _log.warning("%s: it is new in gapless.toml. Restart `gapless run` to start it.", name)
        self._refused = {n: error for n, error in found.bad.items() if self._wants(PROJECTOR, n)}
        for refusal in self._refused.values():
            _log.error("%s", refusal)
        groups = {each.group[0].name: each.group for each in found.good.values()}
        for name in self._projections.keys() - {*groups, *found.bad}:
            self._projections.pop(name).stopping.set()
        if wanted := [g for g in groups.values() if self._wants(PROJECTOR, *(d.name for d in g))]:
            self._keep(wanted)

    def _keep(self, wanted: list[list[definitions.Definition]]) -> None:
        from gapless.ops.runner.projecting import Projecting
        from gapless.projector.inputs.sharing import Sharing  # a relay alone needs no Spark

        alone = (group[0] for group in wanted if len(group) == 1 and not group[0].is_recomputed)
        read = [pair for each in alone for pair in each.decoders.items()]
        for log in {log for log, _ in read}:
            sharing = self._sharings.setdefault(log, Sharing())
            sharing.decoders = [decoder for name, decoder in read if name == log]
        for group in wanted:
            if isinstance(worker := self._projections.get(group[0].name), Projecting):
                worker.redefine(group)
                continue
            self._projections[group[0].name] = worker = Projecting(
                *(self._project, group, self._followed, self._once),
                *(self._relay_is_away, self._sharings.get, self._shared_watch),
            )
            worker.turn = self._turns.turn
            if not self._once:
                _log.info("Keeping %s.", ", ".join(each.name for each in group))
            worker.start()
        self._shared_watch.groups = len(self._projections)
        for each in self._projections.values():
            each.idle_up_to(len(self._projections) / _IDLE_STEPS_PER_SECOND)

    def _relay_is_away(self, log: str) -> bool:
        """`run --once` cannot wait for events that no relay in this process is publishing."""
        return self._once and not (log in self._relays and self._relays[log].is_alive())

    def _watch(self) -> None:
        if alive := self._alive():
            alive[0].join(_SCAN_SECONDS)
        elif not self._once:
            time.sleep(_SCAN_SECONDS)
        if jvm.has_died():
            raise GaplessError("Spark's JVM has died. Run again; nothing is lost.")
        is_waiting = any(isinstance(worker.trouble, Unavailable) for worker in self.workers)
        if is_waiting and self._project.uses_local_kafka:
            stack.check(self._project.state_directory)


def _flows(settings: Settings) -> set[str]:
    ingested = (name for name, topic in settings.topics.items() if topic.ingest_into)
    return {*settings.sources, *settings.sinks, *ingested}


def _without_new_topics(found: Definitions, topics: Set[str]) -> Definitions:
    """A process keeps its settings, so it would take a new topic for a log without events."""
    bad = {
        name: InvalidInput(f"{name}: the topic {min(new)} is new. Restart `gapless run`.")
        for name, each in found.good.items()
        if (new := topics & {log for member in each.group for log in member.logs})
    }
    return Definitions({n: each for n, each in found.good.items() if n not in bad}, found.bad | bad)
