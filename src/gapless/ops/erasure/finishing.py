"""Takes a log's recorded erasures to every place. Each step can be repeated after a kill."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from gapless.core.lease import Lease, holders
from gapless.errors import GaplessError, Unavailable
from gapless.ops.audit import verdicts
from gapless.ops.erasure import staged_rows, storing, tables
from gapless.ops.erasure.failed_records import FailedRecords
from gapless.ops.erasure.report import Place
from gapless.ops.erasure.survey import Survey, sinks
from gapless.ops.runner.relaying import Relaying
from gapless.ops.runner.worker import Worker
from gapless.store import erasures
from gapless.store.sql import SqlStore
from gapless.tables.context import ProjectContext

_log = logging.getLogger(__name__)
_WAIT_SECONDS = 1.0


@contextmanager
def turn(project: ProjectContext, job: str = erasures.JOB) -> Iterator[Callable[[], object]]:
    """Wait for any other erasure, and yield a function that renews the lease.

    While it is held, projectors leave the rebuilding to its holder.
    """
    notes = project.models.notes
    if holders(notes, job):
        _log.info("Waiting for another process's erasure.")
    lease = Lease(notes, job)
    try:
        while holders(notes, job) or not lease.share(1) or len(holders(notes, job)) > 1:
            lease.resign()  # of two that have joined at once, both may step back
            time.sleep(_WAIT_SECONDS * (0.5 + random.random()))
        yield partial(lease.share, 1)
    finally:
        lease.resign()


def has_any(project: ProjectContext, log: str) -> bool:
    """Whether the store or the read models know of an erasure in the log."""
    return any(erasures.pages(each.notes, log) for each in (project.store, project.models))


def finish(project: ProjectContext, log: str, go_on: Callable[[], object]) -> list[Place]:
    """Returns what reading each place has found afterwards."""
    notes, topic = project.store.notes, f"topic {project.settings.topic(log)}"
    storing.requeue_undone(project, log)
    samples = storing.carry_out(project, log)
    last, places = _pass(project, log, go_on)
    if any(place.left and not place.note for place in places):  # a late write has come between
        if any(place.left and str(place) == topic for place in places):
            erasures.enqueue(notes, log, erasures.pages(notes, log).keys())
            storing.carry_out(project, log)
        last, places = _pass(project, log, go_on)
    if all(place.left == 0 for place in places):
        erasures.note_finished(notes, log, last)
    note = "A sample had the same text and is removed. Remove it from samples() and from git too."
    return [*places, *(Place("schema", file, note, 0) for file in dict.fromkeys(samples))]


def _pass(
    project: ProjectContext, log: str, go_on: Callable[[], object]
) -> tuple[int, list[Place]]:
    """Kafka comes first, so that no reader takes the old records into a place that is done."""
    from gapless.ops.runner.sinking import Sinking

    survey, topic = Survey(project, log), project.settings.topic(log)
    for note in survey.stream_snapshots():
        project.store.notes.drop(*note)
    _log.info("Replacing the records of %s.", topic)
    troubles = {f"topic {topic}": _run(Relaying(project, log, True, ()), go_on)}
    failed = tables.erase(project, log, survey.progress.partitions, go_on)
    troubles |= {f"table {name}": trouble for name, trouble in failed.items()}
    staged_rows.erase(project.models.database)
    for name in sinks(project, log):
        _log.info("Erasing in the sink %s.", name)
        sink = Sinking(project, name, True, lambda _: True)
        # A running sink waits meanwhile. If it is busy, it would win every commit.
        with turn(project, sink.erasure_job) as renew:
            troubles[sink.name] = _run(sink, go_on, renew)
    for name, trouble in FailedRecords(project, log, survey.events).erase().items():
        troubles[f"topic {name}"] = trouble
    verdicts.forget_examples(project)
    _log.info("Reading each place.")
    places = [
        replace(place, note=troubles.get(str(place)) or place.note) if place.left != 0 else place
        for place in survey.places(compare_tables=True)
    ]
    pending = survey.progress.pending
    return pending[0][0] - 1 if pending else survey.progress.last, [*places, *_wipe(project)]


def _run(worker: Worker, *renewals: Callable[[], object]) -> str:
    """Returns the trouble that it has ended with, if any."""
    worker.start()
    try:
        while worker.is_alive():
            for renew in renewals:
                renew()
            worker.join(_WAIT_SECONDS)
    finally:
        worker.stopping.set()
    return str(worker.trouble or "")


def _wipe(project: ProjectContext) -> Iterator[Place]:
    databases = {project.models_url: project.models.database}
    if isinstance(store := project.store, SqlStore):
        databases[project.store_url] = store.database
    for url, database in databases.items():
        if url.startswith("sqlite:"):
            place = partial(Place, "free pages of", url.rpartition("/")[2])
            try:
                database.wipe_free_space()
                yield place(left=0)
            except Unavailable as error:
                yield place(str(error))


def require_complete(places: list[Place]) -> None:
    if left := [
        f"{place}: {place.note or 'it has copies.'}" for place in places if place.left != 0
    ]:
        raise GaplessError(f"The erasure is unfinished. {' '.join(left)}")
