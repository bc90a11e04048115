"""Given-when-then tests for commands and folds, which run in memory with no JVM."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Generic, TypeVar, get_origin

from gapless.errors import InvalidInput
from gapless.schema import fields, values
from gapless.schema.catalog import numbered
from gapless.schema.event import Event
from gapless.schema.event_type import EventType
from gapless.schema.reducer import Reducer
from gapless.schema.upcasting import Envelope, Upcaster, has_own_upcaster
from gapless.tables.projections.python.decorators import DECLARATION

S = TypeVar("S")

START = datetime(2024, 1, 1, tzinfo=UTC)


def given(evolve: Callable[..., S], *events: object) -> "Given[S]":
    """One stream's history, folded by a command's `evolve` function or by a fold.

    As in production, events are encoded, decoded and upcast, and those of a type that the
    function does not take are skipped.
    """
    reducer, state, events = Reducer(evolve), None, _flat(events)
    for event in events:
        if not isinstance(event, Event) and not (isinstance(event, dict) and _takes_dicts(reducer)):
            raise InvalidInput(f"{event!r} is not an event. Pass instances of event classes.")
    for version, stored in enumerate(events, 1):
        time = START + timedelta(seconds=version)
        envelope = {"stream": "stream", "version": version, "time": time, "id": str(version)}
        for part, event in numbered(_as_read(stored, (envelope | {"metadata": {}}).__getitem__)):
            if (
                isinstance(event, Event)
                and reducer.takes is not Any
                and not isinstance(event, reducer.takes)
            ):
                continue
            own = envelope | {"id": f"{version}#{part}"} if part else envelope
            state = reducer(state, event, own.__getitem__)
            if hasattr(evolve, DECLARATION) and state is not None:  # it must fit the fold's table
                values.to_plain(state, fields.fields_of(reducer.state_class))
                reducer.dump(state)
    return Given(evolve, events, state)


@dataclass(frozen=True)
class Given(Generic[S]):
    evolve: Callable[..., S]
    events: tuple[object, ...]
    state: S | None

    def when(self, decide: Callable[..., Any], *arguments: Any, **named: Any) -> "When":
        """A command, which is called as `decide(state, *arguments)`."""
        return When(partial(decide, self.state, *arguments, **named))

    def after(self, *events: object) -> "Given[S]":
        return given(self.evolve, *self.events, *events)

    def then(self, state: object) -> None:
        __tracebackhide__ = True
        if self.state != state:
            raise AssertionError(f"The state is\n  {self.state!r}\nand not\n  {state!r}")


@dataclass(frozen=True)
class When:
    decide: Callable[[], Event | Iterable[Event] | None]

    def then(self, *events: Event | list[Event]) -> None:
        """The command gives exactly these events, and an append would accept them."""
        __tracebackhide__ = True
        result = self.decide()
        decided = [result] if isinstance(result, Event) else list(result or ())
        if decided != (expected := list(_flat(events))):
            raise AssertionError(f"The command gave\n  {decided!r}\nand not\n  {expected!r}")
        for event in decided:
            EventType(type(event), ()).encode(event)

    def then_raises(self, kind: type[Exception], saying: str = "") -> None:
        __tracebackhide__ = True
        try:
            result = self.decide()
            decided = result if isinstance(result, Event) else list(result or ())
        except kind as error:
            if saying not in str(error):
                raise AssertionError(f"{error!r} does not say {saying!r}") from error
        else:
            raise AssertionError(f"The command gave {decided!r}, and raised no {kind.__name__}")


def _flat(events: Iterable[object]) -> tuple[object, ...]:
    """Flattens events, which may come in lists as `append` takes them."""
    lists = (each if isinstance(each, list | tuple) else [each] for each in events)
    return tuple(event for listed in lists for event in listed)


def _takes_dicts(reducer: Reducer) -> bool:
    return reducer.takes in (Any, object) or (get_origin(reducer.takes) or reducer.takes) is dict


def _as_read(event: Any, envelope: Envelope) -> list[Any]:
    if not isinstance(event, Event):
        return [event]
    kind = EventType(type(event), ())
    event = kind.decode(kind.version, kind.encode(event))
    if not has_own_upcaster(kind.cls):
        return [event]
    newer = Upcaster(kind.cls, is_last=True)(event, envelope)
    return [newest for each in newer for newest in _as_read(each, envelope)]
