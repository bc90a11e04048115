"""Decides what happens to each event in a batch that has bad ones. It does no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from gapless.tables.models.quarantine import State


class BatchEvent(Struct, frozen=True, order=True, gc=False):
    partition: int
    position: int
    id: str
    stream: str
    problem: str | None = None
    holds: bool = False
    """Whether it only brings out a problem that may be another event's, and so is not set aside."""

    @property
    def place(self) -> tuple[int, int]:
        return self.partition, self.position


@dataclass(frozen=True)
class Policy:
    quarantines: bool
    is_ordered: bool
    max_parked: int


@dataclass
class TriageResult:
    applied: list[BatchEvent] = field(default_factory=list)
    aside: dict[str, tuple[State, str]] = field(default_factory=dict)
    """By event id. A partition stops at an event that is `HELD`."""


def triage(
    cases: Iterable[BatchEvent],
    listed: Sequence[tuple[str, State, str, int]],
    cursors: Mapping[int, int],
    policy: Policy,
) -> TriageResult:
    """`listed` is the quarantine's summary. Cases at or before their cursor were released."""
    ordered, verdict = sorted(cases), TriageResult()
    at_hand = {case.id for case in ordered}
    discarded = {id for id, state, _, _ in listed if state is State.DISCARDED}
    waiting = [each for each in listed if each[0] not in at_hand and each[1] in _WAITING]
    parked = sum(state is State.PARKED for _, state, _, _ in waiting)
    blocked_from: dict[str, int] = {}
    for _, _, stream, position in waiting:
        blocked_from[stream] = min(position, blocked_from.get(stream, position))
    held: set[int] = set()
    for case in ordered:
        if case.partition in held or case.id in discarded:
            continue
        is_new = case.position > cursors[case.partition]
        blocker = blocked_from.get(case.stream, case.position)
        if policy.is_ordered and blocker < case.position:
            state, reason = State.PARKED, f"It waits behind {case.partition}:{blocker}."
            parked += 1
            if is_new and parked > policy.max_parked:
                state = State.HELD
                reason += f" No more than {policy.max_parked:,} events are parked (max_parked)."
        elif case.problem is not None:
            state = State.HELD if is_new and (case.holds or not policy.quarantines) else State.BAD
            reason = case.problem
            blocked_from[case.stream] = min(blocker, case.position)
        else:
            verdict.applied.append(case)
            continue
        verdict.aside[case.id] = (state, reason)
        if state is State.HELD:
            held.add(case.partition)
    return verdict


def first_holds(
    cases: Mapping[str, Sequence[BatchEvent]], verdicts: Mapping[str, TriageResult]
) -> dict[int, int]:
    """For each partition that any of several tables holds, the lowest position that is held."""
    held = (
        case.place
        for name, each in cases.items()
        for case in each
        if verdicts[name].aside.get(case.id, (None,))[0] is State.HELD
    )
    return dict(sorted(held, reverse=True))


_WAITING = (State.BAD, State.PARKED, State.RELEASED)
