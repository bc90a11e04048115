"""The decoder of a log that has event classes. Importing it imports neither Spark nor Arrow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapless.errors import InvalidInput
from gapless.schema import catalog, code, fields, fingerprints, parsing
from gapless.schema.code import Shipment
from gapless.schema.event_type import EventType
from gapless.schema.fingerprints import former
from gapless.schema.fingerprints.fingerprint import in_ascii, spelled_field
from gapless.schema.fingerprints.fstrings import Style
from gapless.schema.log_schema import check_names
from gapless.schema.routing import Routing
from gapless.schema.types import Columns

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import Column, DataFrame

    from gapless.schema.arrow.columns import Decode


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
        self._kinds = [k for k in events.kinds.values() if types is None or k.name in types]
        self._newest = [kind for kind in self._kinds if kind is events.newest[kind.name]]
        self.columns = _merged(self._newest)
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
        from gapless.schema.arrow.typed_batch import INPUTS, TypedBatch

        inputs: dict[str, Column | str] = {name: name for name in INPUTS}
        inputs |= {r.name: parsing.in_jvm(r) for r in self._routing.routes if not r.is_json}
        classes = partial(_shipped_catalog, self._shipment, self._catalog.log)
        return in_spark(
            events, inputs, TypedBatch(self.columns, self._routing, classes), self.columns
        )

    def decode_arrow(self, events: pa.Table) -> pa.Table:
        from gapless.schema.arrow.columns import in_arrow

        return in_arrow(events, self._on_driver, self.columns)

    @cached_property
    def _routing(self) -> Routing:
        return Routing.of(self._catalog, self._kinds, needs_all=self._types is None)

    @cached_property
    def _on_driver(self) -> Decode:
        from gapless.schema.arrow.typed_batch import TypedBatch

        return TypedBatch(self.columns, self._routing, lambda: self._catalog)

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
        return parts


def _merged(kinds: Iterable[EventType]) -> Columns:
    columns: Columns = {}
    owners: dict[str, str] = {}
    for kind in kinds:
        for name, of in fields.columns_of(kind.fields).items():
            if columns.setdefault(name, of) != of:
                raise InvalidInput(
                    f"The field {name!r} is {columns[name]} in {owners[name]} and {of} in "
                    f"{kind.name}, and a log has one column of that name. Rename one."
                )
            owners.setdefault(name, kind.name)
    check_names(columns)
    return columns


def _shipped_catalog(shipment: Shipment, log: str) -> catalog.Catalog:
    return catalog.reader(shipment.unpack(), log)
