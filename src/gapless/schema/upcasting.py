"""An upcaster is an event class's method `upcast`, which says what its events are read as.

Its annotation tells readers which stored types they must decode, before any event is seen. So an
upcaster that gives anything but one newer version of its own type must say so there.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from types import NoneType, UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin, get_type_hints

import msgspec

from gapless.core.events import StoredEvent, from_micros
from gapless.errors import InvalidInput
from gapless.schema.annotations import union_members
from gapless.schema.event import Event

ENVELOPE = ("stream", "version", "time", "id", "metadata")
"""What an upcaster may ask for, by naming a parameter after it."""
Envelope: TypeAlias = Callable[[str], object]


class Upcaster:
    """`is_last` says that the class's type has no newer version, so the upcaster replaces it."""

    def __init__(self, cls: type[Event], is_last: bool) -> None:
        assert cls.__declared__
        self.cls, function = cls, cls.upcast  # type: ignore[attr-defined]
        parameters = list(inspect.signature(function).parameters.values())[1:]
        self.wants = [each.name for each in parameters if each.name in ENVELOPE]
        named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        if any(each.default is each.empty and each.name not in ENVELOPE for each in named):
            raise InvalidInput(
                f"{cls.__name__}.upcast must take self, then any of {', '.join(ENVELOPE)}."
            )
        options = union_members(hint := _returned(function))
        is_unknown = hint is Any and is_last
        self.returns = list(_classes(hint))
        """The classes that it may return. One without `log=` stands for all its subclasses."""
        self.splits = is_unknown or any(map(_is_collection, options))
        self._takes_none = NoneType in options
        names = {each.__declared__.name for each in self.returns if each.__declared__}
        renames = is_last or bool(names - {cls.__declared__.name})
        self.reshapes = renames or self.splits or self._takes_none
        """Whether it may give anything but one event of its own type."""

    def __call__(self, event: Any, envelope: Envelope) -> list[Any]:
        result = event.upcast(**{name: envelope(name) for name in self.wants})
        if result is None and not self._takes_none:
            raise TypeError("it returned None. To drop events, add `| None` to its annotation")
        if not isinstance(result, list | tuple | Iterator):
            return [] if result is None else [result]
        if not self.splits:
            raise TypeError("it returned a list. To split events, annotate it with `-> list[...]`")
        return list(result)


def has_own_upcaster(cls: type[Event], older: Iterable[type] = ()) -> bool:
    """Whether it has one that it does not merely share with a parent or an older version."""
    function = getattr(cls, "upcast", None)
    others = (*older, *(base for base in cls.__mro__[1:] if getattr(base, "__declared__", None)))
    return callable(function) and all(getattr(o, "upcast", None) is not function for o in others)


def envelope_of(event: StoredEvent) -> Envelope:
    return lambda name: from_stored(name, getattr(event, name))


def from_stored(name: str, value: Any) -> object:
    """Converts a part of the envelope from its stored form to what `Recorded` has."""
    if name == "metadata":
        return msgspec.json.decode(value or "{}")
    return from_micros(value) if name == "time" else value


def named_by(cls: type[Event]) -> list[type[Event]]:
    """The declared classes that the annotation of a class's upcaster names."""
    hint = _returned(cls.upcast) if hasattr(cls, "upcast") else Any
    return [each for each in _classes(hint) if each.__declared__]


def _returned(function: Callable[..., object]) -> Any:
    try:
        return _unaliased(get_type_hints(function).get("return", Any))
    except (NameError, TypeError):  # it names what only type checkers import
        return Any


def _unaliased(hint: Any) -> Any:
    """What a `type` statement or a `NewType` stands for."""
    alias = getattr(hint, "__value__", getattr(hint, "__supertype__", None))
    return hint if alias is None else _unaliased(alias)


def _is_collection(hint: Any) -> bool:
    origin = get_origin(hint) or hint
    return (
        isinstance(origin, type) and issubclass(origin, Iterable) and not issubclass(origin, Event)
    )


def _leaves(hint: Any) -> list[Any]:
    hint = _unaliased(hint)
    if get_origin(hint) in (Union, UnionType) or (_is_collection(hint) and get_args(hint)):
        return [leaf for each in get_args(hint) for leaf in _leaves(each)]
    return [hint]


def _classes(hint: Any) -> Iterator[type[Event]]:
    """What is no event class, such as `Any` or a protocol, may stand for any event."""
    for each in _leaves(hint):
        if each not in (None, NoneType, ...):
            yield each if isinstance(each, type) and issubclass(each, Event) else Event
