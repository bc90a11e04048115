"""A reducer maps a state and an event to the next state. Commands and folds both use one."""

import inspect
from collections.abc import Callable
from functools import cached_property
from types import NoneType
from typing import Any, get_type_hints

import msgspec

from gapless.errors import InvalidInput
from gapless.schema import fields, values
from gapless.schema.annotations import union_members
from gapless.schema.encodings.json import Json

METADATA = ("stream", "version", "time", "id")
"""The event's metadata that a reducer may ask for, by naming a parameter after it."""


class Reducer:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, function.__name__
        parameters = list(inspect.signature(function).parameters)
        self.wants = parameters[2:]
        if len(parameters) < 2 or not set(self.wants) <= set(METADATA):
            raise InvalidInput(
                f"{self.name} must take a state and an event, then any of {', '.join(METADATA)}."
            )
        try:
            self._hints = get_type_hints(function)
        except NameError as error:
            raise InvalidInput(f"{self.name}: {error}. Correct its annotations.") from None
        self.takes: Any = self._hints.get(parameters[1], Any)

    @cached_property
    def state_class(self) -> type:
        options = [cls for cls in union_members(self._hints.get("return")) if cls is not NoneType]
        if len(options) != 1 or not isinstance(options[0], type):
            raise InvalidInput(
                f"{self.name} must say which class its state has, so that it can be saved. "
                "Annotate it with `-> YourState | None`."
            )
        return options[0]

    def __call__(self, state: Any, event: object, metadata: Callable[[str], object]) -> Any:
        return self.function(state, event, **{name: metadata(name) for name in self.wants})

    def dump(self, state: Any) -> bytes:
        """Raises `ValueError` or `TypeError` unless `load` gives the same state again."""
        if self._decoder or state is None:
            saved = msgspec.json.encode(state)
        else:
            saved = Json().encode(values.to_plain(state, self._fields, sorts_keys=False))
        if self.load(saved) != state:
            raise ValueError(
                f"the state would change by being saved; give each field of "
                f"{self.state_class.__name__} a value of its annotated type"
            )
        return saved

    def load(self, saved: bytes | str | msgspec.Raw) -> Any:
        if self._decoder:
            return self._decoder.decode(saved)
        plain = msgspec.json.decode(saved)
        return None if plain is None else values.from_plain(plain, self.state_class)

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Any] | None:
        """None if the state has a union of records, which only an event's encoding can keep."""
        try:
            return msgspec.json.Decoder(self.state_class | None)
        except TypeError:
            return None

    @cached_property
    def _fields(self) -> fields.Fields:
        return fields.fields_of(self.state_class)
