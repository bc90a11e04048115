"""Makes the plan of a decorated function. It needs no Spark."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

from gapless.errors import InvalidInput, did_you_mean
from gapless.schema import catalog, code, fields
from gapless.schema.decoding import Decoder
from gapless.schema.fingerprints import as_imported, digest, former
from gapless.schema.fingerprints.fingerprint import in_ascii
from gapless.schema.reducer import Reducer
from gapless.schema.typed_decoder import TypedColumns
from gapless.schema.types import META_COLUMNS, ArrayType, Columns, StructType
from gapless.tables.projections import sql
from gapless.tables.projections.logs import decoder, former_fingerprint
from gapless.tables.projections.plan import Plan
from gapless.tables.projections.python import timeline
from gapless.tables.projections.python.decorators import (
    DECLARATION,
    FoldDeclaration,
    FrameDeclaration,
)
from gapless.tables.projections.python.fold import FoldPlan
from gapless.tables.projections.python.fold_runner import FunctionAddress
from gapless.tables.projections.python.frame import ROWS, FramePlan

_SELECTS = re.compile(r"^\.select(Expr)?$", re.MULTILINE)
_TAKES_ALL = re.compile(r"^\*$|\(\*\)|\.(columns|schema|dtypes|colRegex)\b", re.MULTILINE)


def declared_in(root: Path, module: str) -> Iterator[tuple[str, FunctionType]]:
    for name, value in list(vars(code.module(root, module)).items()):
        if isinstance(value, FunctionType) and hasattr(value, DECLARATION):
            yield name, value


@dataclass(frozen=True)
class PlannedProjection:
    plan: Plan
    decoder: Decoder
    reads: catalog.Reads
    former: set[tuple[str, str]]
    """The fingerprints that release 0.1 gave the plan and the decoder."""


@dataclass(frozen=True)
class _Usage:
    """Finds the columns that a function may read, by the words of its code."""

    spec: FoldDeclaration | FrameDeclaration
    text: str
    names_columns: bool

    @property
    def takes_all(self) -> bool:
        return isinstance(self.spec, FrameDeclaration) and not self.names_columns

    def __call__(self, column: str) -> bool:
        is_named = re.search(rf"(?<!\w){re.escape(column)}(?!\w)", self.text, re.IGNORECASE)
        return self.takes_all or bool(is_named) or column in self.spec.key

    def of(self, columns: Columns) -> Columns:
        used = columns if self.takes_all else sorted(filter(self, columns))
        return {name: columns[name] for name in used}


def make_plan(root: Path, module: str, name: str) -> PlannedProjection:
    function = getattr(code.module(root, module), name)
    spec: FoldDeclaration | FrameDeclaration = getattr(function, DECLARATION)
    events, texts = catalog.reader(root, spec.log), former.texts(function)
    takes = Reducer(function).takes if isinstance(spec, FoldDeclaration) else spec.events
    types = events.types_of(takes)
    given: list[Any] = [k.cls for k in events.newest.values() if types is None or k.name in types]
    reached = as_imported((function,), tuple(given) if isinstance(spec, FoldDeclaration) else ())
    code.track(root)
    words = reached.words
    uses = _Usage(spec, words, bool(_SELECTS.search(words)) and not _TAKES_ALL.search(words))
    found = decoder(root, spec.log, types, uses)
    if events.kinds and not isinstance(found, TypedColumns):
        raise InvalidInput(
            f"The log {spec.log!r} has both event classes and schemas/{spec.log}.toml. Remove one."
        )
    before: object
    after: list[object]
    if isinstance(spec, FoldDeclaration):
        columns = _table(function, spec, found.columns | META_COLUMNS)
        before, after = timeline.FORMAT, [StructType(columns)]
    else:
        # This changes with the format in which SQL plans save their state.
        before = sql.make_plan(f"SELECT count(*) FROM {ROWS}", lambda _: {}).fingerprint
        after = [spec.merge, spec.by, spec.deleted]

    def parts(text: str, usage: _Usage) -> list[str]:
        used = StructType(usage.of(found.columns))
        return list(map(str, (before, text, spec.key, sorted(types or ()), used, *after)))

    fingerprint = digest(*map(in_ascii, parts(reached.digest, uses)))
    plan: Plan
    if isinstance(spec, FoldDeclaration):
        address = FunctionAddress(code.Shipment.of(root), module, name, spec.log)
        plan = FoldPlan(address, spec.key, columns, types, fingerprint)
    else:
        plan = FramePlan(root, function, spec, types, list(uses.of(found.columns)), fingerprint)
    earlier = set()
    for style, text in texts.items():
        usage = _Usage(spec, text, former.names_columns(text))
        earlier.add((digest(*parts(text, usage)), former_fingerprint(found, usage, style)))
    return PlannedProjection(plan, found, events.reads(types), earlier)


def _table(function: Callable[..., Any], spec: FoldDeclaration, available: Columns) -> Columns:
    state_class = Reducer(function).state_class
    state = fields.columns_of(fields.fields_of(state_class))
    for name in spec.key:
        if name not in available:
            raise InvalidInput(
                f"Its events have no field {name!r}. {did_you_mean(name, available)}"
            )
        if isinstance(available[name], ArrayType | StructType):
            raise InvalidInput(f"The key {name!r} is a list or a record. Choose a plain field.")
        if name.lower() in map(str.lower, state):
            raise InvalidInput(
                f"The table has the key {name!r} already. Remove it from {state_class.__name__}."
            )
    return {name: available[name] for name in spec.key} | state
