"""Applies a batch with bad events: it quarantines them or holds, and applies the rest."""

import logging
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeAlias

import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql import DataFrame

from gapless.errors import GaplessError, counted
from gapless.projector.commit import Commit
from gapless.projector.group import TableRejected
from gapless.projector.holds import stop_at
from gapless.projector.tracing import explain_row
from gapless.projector.triage import BatchEvent, Policy, TriageResult, first_holds, triage
from gapless.schema.decoding import PROBLEM, stored_id
from gapless.schema.types import quote
from gapless.tables.changes import Changes
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor
from gapless.tables.models.quarantine import Entry, State, printable
from gapless.tables.operators.failures import RowRejected
from gapless.tables.spark import frames, session

_log = logging.getLogger(__name__)

Cases: TypeAlias = Mapping[str, Sequence[BatchEvent]]
"""By the name of the table that reads them, in order."""


class BadEventBatch:
    """`after` has the cursors that the partitions will have if every event is dealt with."""

    def __init__(self, project: ProjectContext, commit: Commit, after: dict[int, Cursor]) -> None:
        self._project, self._commit, self._log, self._after = project, commit, commit.log, after
        self._members = {each.name: each for each in commit.group.members}
        self._quarantines = {
            n: commit.models.quarantine(commit.generations[n], commit.log) for n in commit.joined
        }
        self._listed = {name: each.summary() for name, each in self._quarantines.items()}
        self._events: Mapping[str, DataFrame] = {}
        self._decoded: dict[str, DataFrame] = {}
        self._streams: dict[str, str] = {}
        """By event id. A foreign record's stream is known only once its key is decoded."""

    def apply(self, events: Mapping[str, DataFrame]) -> None:
        self._events, cases = events, {}
        with ExitStack() as stack:
            for name, own in events.items():
                decoded = self._members[name].decoders[self._log].decode(own)
                self._decoded[name] = decoded = stack.enter_context(frames.pinned(decoded))
                case = ("_partition", "_position", stored_id(decoded.columns), "_stream", PROBLEM)
                columns = decoded.selectExpr(*case).toArrow().columns
                # An array's elements, or a split event's parts, are several rows of one event.
                cases[name] = sorted(set(map(BatchEvent, *(c.to_pylist() for c in columns))))
                self._streams |= {case.id: case.stream for case in cases[name]}
            self._apply(cases)

    def _apply(self, cases: Cases, last: BatchEvent | None = None) -> None:
        verdicts = self._triage(cases)
        try:
            return self._settle(verdicts, last)
        except TableRejected as error:
            name, culprit = self._blame({n: each.applied for n, each in verdicts.items()}, error)
        # The batch ends at the culprit, since what follows it has not been tried.
        tried = {n: [c for c in each if c.place <= culprit.place] for n, each in cases.items()}
        tried[name][-1] = culprit
        for partition in self._after:
            before = self._commit.start[partition]
            if (partition, before.head.position) >= culprit.place:
                self._after[partition] = replace(before, hold=None)
        return self._apply(tried, culprit)  # another table may fail at the same event

    def _triage(self, cases: Cases) -> dict[str, TriageResult]:
        """A partition that one table holds stops for all."""
        verdicts = {name: self._triage_one(name, each) for name, each in cases.items()}
        if len(cases) == 1 or not (stops := first_holds(cases, verdicts)):
            return verdicts

        def is_reached(name: str, case: BatchEvent) -> bool:
            stop = stops.get(case.partition, case.position + 1)
            is_held = verdicts[name].aside.get(case.id, (None,))[0] is State.HELD
            return case.position < stop or (case.position == stop and is_held)

        return {
            n: self._triage_one(n, [c for c in each if is_reached(n, c)])
            for n, each in cases.items()
        }

    def _triage_one(self, name: str, cases: Sequence[BatchEvent]) -> TriageResult:
        member, generation = self._members[name], self._commit.generations[name]
        settings, partitions = member.settings, {case.partition for case in cases}
        policy = Policy(
            settings.on_bad_event == "quarantine", member.is_ordered, settings.max_parked
        )
        cursors = {p: generation.cursor(self._log, p).head.position for p in partitions}
        return triage(cases, self._listed[name], cursors, policy)

    def _blame(self, cases: Cases, error: TableRejected) -> tuple[str, BatchEvent]:
        """Find the event that Spark or the database rejects after accepting all before it."""
        order = sorted({case.place: case.id for each in cases.values() for case in each}.items())
        errors, numbers = {len(order): error}, {id: n for n, (_, id) in enumerate(order, 1)}

        def fails(count: int) -> bool:
            try:
                first = {
                    n: [c for c in each if numbers[c.id] <= count] for n, each in cases.items()
                }
                self._commit.rehearse(self._step(first))
            except TableRejected as found:
                errors[count] = found
            return count in errors

        held = {
            id for each in self._listed.values() for id, state, *_ in each if state is State.HELD
        }
        for count in sorted(numbers[id] for id in held & numbers.keys()):
            if fails(count) and not fails(count - 1):  # as it was the last time
                return self._culprit(cases, order[count - 1][1], errors[count])
        events = counted(len(order), "event")
        _log.info(
            "%s: looking for the bad one among %s. %s", error.name, events, printable(str(error))
        )
        if not order or fails(0):
            raise GaplessError(f"{error} No single event is the cause: check query and table.")
        count = bisect_left(range(len(order)), True, lo=1, key=fails)
        return self._culprit(cases, order[count - 1][1], errors[count])

    def _culprit(self, cases: Cases, id: str, error: TableRejected) -> tuple[str, BatchEvent]:
        """The event, for the nearest table that reads it. It is to blame only if it fails alone."""
        failed = self._members[error.name]
        below = (each.name for each in reversed(failed.lineage))
        name, case = next((n, c) for n in below for c in cases.get(n, ()) if c.id == id)
        has_joins = self._commit.group.graphs.of(failed).has_joins
        is_joined = isinstance(error.cause, RowRejected) or (has_joins and error.is_by_database)
        problem = str(error) if name == failed.name else f"It makes {failed.name} fail. {error}"
        if isinstance(error.cause, RowRejected):
            known = (
                e.reason for e in self._quarantines[name].entries([State.HELD]) if e.event.id == id
            )
            said = next((reason for reason in known if reason.startswith(printable(problem))), None)
            spark, own = self._commit.group.graphs.spark, self._commit.generations[failed.name]
            explain = partial(explain_row, self._project, spark, failed, own, error.cause)
            problem = said or f"{problem} {explain()}"
        return name, replace(case, problem=problem, holds=is_joined or name != failed.name)

    def _settle(self, verdicts: Mapping[str, TriageResult], last: BatchEvent | None = None) -> None:
        aside = {name: self._entries(name, verdict) for name, verdict in verdicts.items()}
        cursors = dict(self._after)
        for name, entry in ((n, e) for n, each in aside.items() for e in each):
            event, before = entry.event, self._commit.start[entry.event.partition]
            hold = self._hold(name, entry) if entry.state is State.HELD else None
            is_last = last and event.id == last.id and event.position > before.head.position
            if hold or (is_last and cursors[event.partition].head.position >= event.position):
                cursors[event.partition] = stop_at(
                    event, before, self._after[event.partition], hold
                )
        applied = {name: verdict.applied for name, verdict in verdicts.items()}
        ids = {name: [case.id for case in each] for name, each in applied.items()}
        self._commit(self._step(applied), cursors, aside, ids)
        for name, entries in aside.items():
            if skipped := [entry for entry in entries if entry.state is not State.HELD]:
                first = min(skipped, key=lambda entry: (entry.state, entry.event.position))
                count, reason = counted(len(skipped), "event"), printable(first.reason)
                _log.warning("%s: set %s aside, such as %s. %s", name, count, first.place, reason)

    def _entries(self, name: str, verdict: TriageResult) -> list[Entry]:
        ids = pa.table({"id": pa.array(verdict.aside, pa.string())})
        events = frames.collect(frames.matching(self._events[name], ids)) if verdict.aside else []
        events = [replace(event, stream=self._streams[event.id]) for event in events]
        return [Entry(*verdict.aside[event.id], event, self._log) for event in events]

    def _hold(self, name: str, entry: Entry) -> str:
        place = f"{self._log}:{entry.place}" if len(self._members[name].logs) > 1 else entry.place
        return (
            f"Event {place} of stream {entry.event.stream[:100]!r} cannot be applied. "
            f"{printable(entry.reason)} "
            f"See it with `gapless quarantine show {name} {place}`. Fix the projection and "
            f"run `gapless rebuild {name}`, or leave the event out with "
            f"`gapless quarantine discard {name} {place}`."
        )

    def _step(self, cases: Cases) -> dict[str, Changes]:
        commit = self._commit
        events = {n: _only(self._decoded[n], each) for n, each in cases.items() if each}
        with session.translating():
            return commit.group.step(
                commit.models, commit.generations, self._log, events, commit.states
            )


def _only(decoded: DataFrame, cases: Sequence[BatchEvent]) -> DataFrame:
    ids = pa.table({"_gapless_id": pa.array([case.id for case in cases], pa.string())})
    keyed = decoded.selectExpr("*", f"{stored_id(decoded.columns)} AS _gapless_id")
    return frames.matching(keyed, ids).select(*map(quote, decoded.columns)).drop(PROBLEM)
