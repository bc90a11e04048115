"""Applies a batch with bad events: it quarantines them or holds, and applies the rest."""

import logging
from bisect import bisect_left
from collections.abc import Sequence

import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql import DataFrame

from gapless.errors import GaplessError, Rejected, counted
from gapless.projector.commit import Commit
from gapless.projector.holds import stop_at
from gapless.projector.triage import BatchEvent, Policy, TriageResult, triage
from gapless.schema.decoding import PROBLEM
from gapless.schema.types import quote
from gapless.tables.models.cursor import Cursor
from gapless.tables.models.quarantine import Entry, State, printable
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.plan import Changes
from gapless.tables.spark import frames, session

_log = logging.getLogger(__name__)
_CASE = ("_partition", "_position", "_id", "_stream", PROBLEM)


class BadEventBatch:
    """`after` has the cursors that the partitions will have if every event is dealt with."""

    def __init__(self, definition: Definition, commit: Commit, after: dict[int, Cursor]) -> None:
        self._definition, self._commit = definition, commit
        self._generation, self._log = commit.generation, commit.log
        self._after = after

    def apply(self, events: DataFrame) -> None:
        with frames.pinned(self._definition.decoders[self._log].decode(events)) as decoded:
            self._apply(events, decoded)

    def _apply(self, events: DataFrame, decoded: DataFrame) -> None:
        listed = self._commit.models.quarantine(self._generation).summary()
        columns = decoded.select(*_CASE).toArrow().columns
        cases = sorted(map(BatchEvent, *(column.to_pylist() for column in columns)))
        verdict = self._triage(cases, listed)
        try:
            return self._settle(events, decoded, verdict)
        except Rejected as error:
            held = {id for id, state, *_ in listed if state is State.HELD}
            culprit = self._blame(decoded, verdict.applied, error, held)
        # The batch ends at the culprit, since what follows it has not been tried.
        cases = [*cases[: cases.index(replace(culprit, problem=None))], culprit]
        for partition in self._after:
            before = self._generation.cursor(self._log, partition)
            if (partition, before.head.position) >= (culprit.partition, culprit.position):
                self._after[partition] = replace(before, hold=None)
        return self._settle(events, decoded, self._triage(cases, listed), culprit)

    def _triage(
        self, cases: list[BatchEvent], listed: list[tuple[str, State, str, int]]
    ) -> TriageResult:
        settings, generation = self._definition.settings, self._generation
        policy = Policy(
            settings.on_bad_event == "quarantine", self._definition.is_ordered, settings.max_parked
        )
        partitions = {case.partition for case in cases}
        cursors = {p: generation.cursor(self._log, p).head.position for p in partitions}
        return triage(cases, listed, cursors, policy)

    def _blame(
        self, decoded: DataFrame, cases: Sequence[BatchEvent], error: Rejected, held: set[str]
    ) -> BatchEvent:
        """Find the event that Spark or the database rejects after accepting all before it."""
        errors = {len(cases): error}

        def fails(count: int) -> bool:
            try:
                self._commit.rehearse(self._step(_only(decoded, cases[:count])))
            except Rejected as found:
                errors[count] = found
            return count in errors

        for count in (n for n, case in enumerate(cases, 1) if case.id in held):
            if fails(count) and not fails(count - 1):  # as it was the last time
                return replace(cases[count - 1], problem=str(errors[count]))
        name, events = self._definition.name, counted(len(cases), "event")
        _log.info("%s: looking for the bad one among %s. %s", name, events, printable(str(error)))
        if not cases or fails(0):
            raise GaplessError(f"{error} No single event is the cause: check query and table.")
        count = bisect_left(range(len(cases)), True, lo=1, key=fails)
        return replace(cases[count - 1], problem=str(errors[count]))

    def _settle(
        self,
        events: DataFrame,
        decoded: DataFrame,
        verdict: TriageResult,
        last: BatchEvent | None = None,
    ) -> None:
        ids = pa.table({"id": pa.array(verdict.aside, pa.string())})
        aside = frames.collect(frames.matching(events, ids)) if verdict.aside else []
        entries = [Entry(*verdict.aside[event.id], event) for event in aside]
        cursors = dict(self._after)
        for entry in entries:
            event, before = entry.event, self._generation.cursor(self._log, entry.event.partition)
            hold = self._hold(entry) if entry.state is State.HELD else None
            if hold or (last and event.id == last.id and event.position > before.head.position):
                after = self._after[event.partition]
                cursors[event.partition] = stop_at(event, before, after, hold)
        changes = self._step(_only(decoded, verdict.applied)) if verdict.applied else None
        self._commit(changes, cursors, entries, [case.id for case in verdict.applied])
        if skipped := [entry for entry in entries if entry.state is not State.HELD]:
            first = min(skipped, key=lambda entry: (entry.state, entry.event.position))
            _log.warning(
                "%s: set %s aside, such as %s. %s",
                *(self._definition.name, counted(len(skipped), "event"), first.place),
                printable(first.reason),
            )

    def _hold(self, entry: Entry) -> str:
        name, event = self._definition.name, entry.event
        return (
            f"Event {entry.place} of stream {event.stream[:100]!r} cannot be applied. "
            f"{printable(entry.reason)[:500]} "
            f"See it with `gapless quarantine show {name} {entry.place}`. Fix the projection and "
            f"run `gapless rebuild {name}`, or leave the event out with "
            f"`gapless quarantine discard {name} {entry.place}`."
        )

    def _step(self, decoded: DataFrame) -> Changes:
        with session.translating():
            return self._definition.plan.step(decoded.drop(PROBLEM), self._commit.look_up_state)


def _only(decoded: DataFrame, cases: Sequence[BatchEvent]) -> DataFrame:
    ids = pa.table({"_id": pa.array([case.id for case in cases], pa.string())})
    return frames.matching(decoded, ids).select(*map(quote, decoded.columns))
