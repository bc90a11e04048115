"""Makes the plan of a decorated function. It needs no Spark."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

from gapless.errors import InvalidInput, did_you_mean
from gapless.schema import catalog, code, fields
from gapless.schema.decoding import PART, Decoder
from gapless.schema.fingerprints import as_imported, digest, former
from gapless.schema.fingerprints.fingerprint import in_ascii
from gapless.schema.reducer import Reducer
from gapless.schema.typed_decoder import TypedColumns
from gapless.schema.types import META_COLUMNS, ArrayType, Columns, StructType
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
from gapless.tables.projections.sql import planner as sql
from gapless.tables.projections.views import View

_SELECTS = re.compile(r"^\.select(Expr)?$", re.MULTILINE)
_TAKES_ALL = re.compile(r"^\*$|\(\*\)|\.(columns|schema|dtypes|colRegex)\b", re.MULTILINE)


def declared_in(root: Path, module: str) -> Iterator[tuple[str, FunctionType]]:
    for name, value in list(vars(code.module(root, module)).items()):
        if isinstance(value, FunctionType) and hasattr(value, DECLARATION):
            yield name, value


@dataclass(frozen=True)
class PlannedProjection:
    plan: Plan
    decoders: dict[str, Decoder]
    reads: dict[str, catalog.Reads]
    former: set[tuple[str, str]]
    """The fingerprints that release 0.1 gave the plan and its one decoder."""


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


def make_plan(
    root: Path, module: str, name: str, is_table: Callable[[str], bool], recomputed: bool
) -> PlannedProjection:
    function = getattr(code.module(root, module), name)
    spec: FoldDeclaration | FrameDeclaration = getattr(function, DECLARATION)
    is_fold, texts = isinstance(spec, FoldDeclaration), former.texts(function)
    names = (spec.log, *(spec.others if isinstance(spec, FrameDeclaration) else ()))
    first, *_ = views = tuple({View.named(each, is_table): None for each in names})
    takes = Reducer(function).takes if isinstance(spec, FoldDeclaration) else spec.events
    if (is_fold and first.is_latest) or (first.is_table and (is_fold or takes is not Any)):
        what = "A fold" if is_fold else "events="
        raise InvalidInput(f"{what} needs a log's events, and {spec.log} has rows that change.")
    events = catalog.reader(root, first.source)
    types = None if first.is_table else events.types_of(takes)
    given: list[Any] = [k.cls for k in events.newest.values() if types is None or k.name in types]
    reached = as_imported((function,), tuple(given) if is_fold else ())
    code.track(root)
    words = reached.words
    names_columns = bool(_SELECTS.search(words)) and not _TAKES_ALL.search(words)
    uses = _Usage(spec, words, names_columns and len(names) == 1)
    logs = {view.source: None for view in views if not view.is_table}
    kinds = {log: types if log == first.source and len(names) == 1 else None for log in logs}
    decoders = {log: _decoder(root, log, kinds[log], uses) for log in logs}
    is_by_version = isinstance(spec, FrameDeclaration) and (spec.merge, spec.by) == (
        "latest",
        ("_version",),
    )
    if is_by_version and any(PART in each.columns for each in decoders.values()):
        raise InvalidInput(
            "The parts of a split event share a version, so that alone does not tell the latest. "
            f'Select {PART} too, and write by=("_version", "{PART}").'
        )
    before: object
    after: list[object]
    if isinstance(spec, FoldDeclaration):
        columns = _table(function, spec, decoders[spec.log].columns | META_COLUMNS)
        before, after = timeline.FORMAT, [StructType(columns)]
    else:
        before = sql.make_plan(f"SELECT count(*) FROM {ROWS}", lambda _: {}).fingerprint
        after = [spec.merge, spec.by, spec.deleted]
        if names != tuple(logs)[:1]:
            after.append(names)

    def parts(text: str, usage: _Usage) -> list[str]:
        used = (StructType(usage.of(each.columns)) for each in decoders.values())
        return list(map(str, (before, text, spec.key, sorted(types or ()), *used, *after)))

    fingerprint = digest(*map(in_ascii, parts(reached.digest, uses)))
    logic = digest(*(in_ascii(str(each)) for each in (reached.digest, spec.key, names, *after)))
    hashes = fingerprint, digest(logic, sorted(types or ()))
    plan: Plan
    if isinstance(spec, FoldDeclaration):
        address = FunctionAddress(code.Shipment.of(root), module, name, spec.log)
        plan = FoldPlan(views, *hashes, True, address, spec.key, columns, types)
    else:
        used = {log: list(uses.of(each.columns)) for log, each in decoders.items()}
        is_ordered = spec.merge == "latest"
        plan = FramePlan(views, *hashes, is_ordered, recomputed, root, function, spec, types, used)
    earlier = set()
    for style, text in texts.items() if names == tuple(logs)[:1] else ():
        usage, found = _Usage(spec, text, former.names_columns(text)), decoders[spec.log]
        earlier.add((digest(*parts(text, usage)), former_fingerprint(found, usage, style)))
    reads = {log: catalog.reader(root, log).reads(kinds[log]) for log in logs}
    return PlannedProjection(plan, decoders, {n: r for n, r in reads.items() if r.majors}, earlier)


def _decoder(root: Path, log: str, types: frozenset[str] | None, uses: _Usage) -> Decoder:
    found = decoder(root, log, types, uses)
    if catalog.reader(root, log).kinds and not isinstance(found, TypedColumns):
        raise InvalidInput(
            f"The log {log!r} has both event classes and schemas/{log}.toml. Remove one."
        )
    return found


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
