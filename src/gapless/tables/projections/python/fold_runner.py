"""Calls a user's fold, on Spark's Python workers."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from gapless.errors import Rejected
from gapless.schema import catalog, code, erased_fields, fields, values
from gapless.schema.reducer import Reducer

Row: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class FunctionAddress:
    """Where a worker finds the function."""

    shipment: code.Shipment
    module: str
    name: str
    log: str

    def open(self) -> "FoldRunner":
        root = self.shipment.unpack()
        function = getattr(code.module(root, self.module), self.name)
        return FoldRunner(function, catalog.reader(root, self.log))


class FoldRunner:
    """Runs a fold. Any exception in the user's code is raised as `Rejected`."""

    def __init__(self, function: Callable[..., Any], events: catalog.Catalog) -> None:
        self.reducer, self._kinds = Reducer(function), events.newest

    @cached_property
    def fields(self) -> fields.Fields:
        return fields.fields_of(self.reducer.state_class)

    def apply(self, state: Any, row: Row) -> Any:
        event = erased_fields.build(self._kinds[row["_type"]], row) if self._kinds else row
        try:
            return self.reducer(state, event, lambda name: row[f"_{name}"])
        except MemoryError:
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise Rejected(
                f"{self.reducer.name}() raised {catalog.described(error)} "
                f"That was in {Path(frame.filename).name}, line {frame.lineno}."
            ) from None

    def row(self, state: Any) -> Row:
        try:
            if not isinstance(state, expected := self.reducer.state_class):
                raise TypeError(f"it is {type(state).__name__}, and not {expected.__name__}")
            return values.to_row(state, self.fields)
        except (ValueError, TypeError) as error:
            raise self._unfit(error) from None

    def dump(self, state: Any) -> str:
        try:
            return self.reducer.dump(state).decode()
        except (ValueError, TypeError) as error:
            raise self._unfit(error) from None

    def _unfit(self, error: Exception) -> Rejected:
        return Rejected(f"The state from {self.reducer.name}() cannot be kept: {error}.")
