"""The decoder of a log that has event classes. Importing it imports neither Spark nor Arrow."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapless.errors import InvalidInput
from gapless.schema import catalog, code, fields, fingerprints, parsing
from gapless.schema.code import Shipment
from gapless.schema.decoding import PART
from gapless.schema.fingerprints import former
from gapless.schema.fingerprints.fingerprint import in_ascii, spelled_field
from gapless.schema.fingerprints.fstrings import Style
from gapless.schema.log_schema import check_names
from gapless.schema.routing import Route, Routing
from gapless.schema.types import Scalar

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import Column, DataFrame

    from gapless.schema.arrow.typed_batch import TypedBatch


class TypedColumns:
    """A decoder with a column for each field of the newest classes. It is null in other types.

    Events that are not of `types` are left unread. `uses` tells the columns that matter.
    """

    def __init__(
        self,
        root: Path,
        events: catalog.Catalog,
        types: frozenset[str] | None = None,
        uses: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self._catalog, self._types = events, types
        self._kinds = events.kinds_for(types)
        self._newest = [k for k in events.newest.values() if types is None or k.name in types]
        self._upcasters = {k.key: u for k in self._kinds if (u := events.upcasters.get(k.key))}
        self.columns = fields.merged([(kind.name, kind.fields) for kind in self._newest], "a log")
        if PART in map(str.lower, self.columns):
            raise InvalidInput(
                f"The column {PART} is kept for events that are split. Rename yours."
            )
        if any(each.splits for each in self._upcasters.values()):
            self.columns[PART] = Scalar.BIGINT
        check_names(self.columns)
        parts = (
            in_ascii(part)
            if isinstance(part, str)
            else fingerprints.as_imported((part.upcast,), (part,)).digest
            for part in self._fingerprinted(uses)
        )
        self.fingerprint = fingerprints.digest(*parts)
        code.track(root)
        self._shipment = Shipment.of(root)  # now, so that it is the code in the fingerprint

    def former_fingerprint(self, uses: Callable[[str], bool], style: Style) -> str:
        """Returns the fingerprint as release 0.1 computed it."""
        parts = self._fingerprinted(uses)
        return fingerprints.digest(
            *(part if isinstance(part, str) else former.texts(part.upcast)[style] for part in parts)
        )

    def decode(self, events: DataFrame) -> DataFrame:
        from gapless.schema.arrow.columns import in_spark

        batch = self._on_executors()
        inputs: dict[str, Column | str] = {name: name for name in batch.inputs}
        inputs |= {route.name: parsing.in_jvm(route) for route in self._in_jvm}
        return in_spark(events, inputs, batch, self.columns, reshapes=batch.reshapes)

    def decode_arrow(self, events: pa.Table) -> pa.Table:
        from gapless.schema.arrow.columns import in_arrow

        return in_arrow(events, self._on_driver, self.columns, reshapes=self._on_driver.reshapes)

    @property
    def for_tasks(self) -> Callable[[pa.Table], pa.Table] | None:
        from gapless.schema.arrow.columns import in_arrow

        if self._in_jvm:
            return None
        batch = self._on_executors()
        return partial(in_arrow, decode=batch, columns=self.columns, reshapes=batch.reshapes)

    @property
    def _in_jvm(self) -> list[Route]:
        return [route for route in self._routing.routes if route.is_basic and not route.is_json]

    def _on_executors(self) -> TypedBatch:
        return self._batch(partial(_shipped_catalog, self._shipment, self._catalog.log))

    @cached_property
    def _routing(self) -> Routing:
        return Routing.of(self._catalog, self._kinds, needs_all=self._types is None)

    @cached_property
    def _on_driver(self) -> TypedBatch:
        return self._batch(lambda: self._catalog)

    def _batch(self, classes: Callable[[], catalog.Catalog]) -> TypedBatch:
        from gapless.schema.arrow.typed_batch import TypedBatch

        upcasters = self._upcasters.values()
        envelope = sorted({name for each in upcasters for name in each.wants})
        reshapes = any(each.reshapes for each in upcasters)
        return TypedBatch(self.columns, self._routing, classes, self._types, envelope, reshapes)

    def _fingerprinted(self, uses: Callable[[str], bool]) -> list[Any]:
        """Returns what could change the values of events that were applied before its deployment.

        That is added fields, as text, and the classes that upcast. A new type is neither, since its
        events have waited for its class.
        """
        parts: list[Any] = []
        for newest in self._newest:
            older = [k for k in self._kinds if k.name == newest.name and k is not newest]
            added = (field for field in newest.added if uses(field.name))
            parts += [f"({newest.name!r}, {spelled_field(field)})" for field in added]
            names = (field.name for kind in (*older, newest) for field in kind.fields)
            if self._types is not None or any(map(uses, names)):
                parts += [kind.cls for kind in older]
        # One that renames, splits or drops changes which rows there are, whatever columns are used.
        if any(each.reshapes for each in self._upcasters.values()):
            for key, each in self._upcasters.items():
                parts += [f"{key} is read as {sorted(self._catalog.successors[key[0]])}", each.cls]
        return parts


def _shipped_catalog(shipment: Shipment, log: str) -> catalog.Catalog:
    return catalog.reader(shipment.unpack(), log)
