"""Loads the projections that a project's files define, without importing Spark."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from sqlglot import exp

from gapless.core.formats import files
from gapless.core.settings import FILE_NAME, ProjectionSettings, Settings, check_name
from gapless.errors import GaplessError, InvalidInput, did_you_mean
from gapless.schema import catalog, code
from gapless.schema.fingerprints.fstrings import Style
from gapless.schema.typed_decoder import TypedColumns
from gapless.tables.projections import groups
from gapless.tables.projections.definition import Definition, combined
from gapless.tables.projections.logs import decoder, former_fingerprint, is_log
from gapless.tables.projections.python import planner
from gapless.tables.projections.python.fold import FoldPlan
from gapless.tables.projections.sql import planner as sql
from gapless.tables.projections.sql.source import parse
from gapless.tables.projections.topic_decoder import ForeignColumns

__all__ = ["FOLDER", "Definition", "Definitions", "decoder", "load", "mentioned_in", "version"]

IsTable = Callable[[str], bool]
FOLDER = "projections"
_WATCHED = (f"{FOLDER}/[!.]*.sql", f"{FOLDER}/[!.]*.py", "schemas/[!.]*", "schemas/*/*.json")


@dataclass(frozen=True)
class Definitions:
    """A project's projections. An error in one file is kept apart, so that the others go on."""

    good: dict[str, Definition]
    bad: dict[str, GaplessError]

    @property
    def names(self) -> list[str]:
        return sorted([*self.good, *self.bad])

    def get(self, name: str) -> Definition:
        if name in self.bad:
            raise self.bad[name]
        if name not in self.good:
            raise InvalidInput(f"There is no projection {name!r}. {did_you_mean(name, self.names)}")
        return self.good[name]


def load(root: Path, settings: Settings) -> Definitions:
    code.refresh(root)
    found = Definitions({}, {})
    candidates = list(_candidates(root, found))
    paths = {name: file for name, file, _ in candidates}

    @cache
    def is_table(name: str) -> bool:
        return name in paths and not is_log(root, name)

    for name, file, define in candidates:
        try:
            if found.good.pop(name, None) or name in found.bad:
                raise InvalidInput(f"Two projections are named {name!r}. Rename one.")
            found.good[name] = _for_topics(
                define(_checked(name, settings.projection(name)), is_table)
            )
        except GaplessError as error:
            found.bad[name] = InvalidInput(f"{FOLDER}/{file.name}: {error}")
    _link(found, paths)
    for name in settings.projections.keys() - set(found.names):
        found.bad[name] = InvalidInput(
            f"{FILE_NAME} has [projections.{name}], and {FOLDER}/ defines no such projection. "
            "Correct the name, or remove the section."
        )
    return found


def version(root: Path) -> list[tuple[Path, int]]:
    """Returns a value that changes whenever `load` could give something else."""
    watched = {root / name for name in (FILE_NAME, f"{code.EVENTS}.py", *code.files(root))}
    for pattern in _WATCHED:
        watched.update(root.glob(pattern))
    return [(file, file.stat().st_mtime_ns) for file in sorted(watched) if file.exists()]


def _candidates(
    root: Path, found: Definitions
) -> Iterator[tuple[str, Path, Callable[[ProjectionSettings, IsTable], Definition]]]:
    """Yields each projection. A file that cannot be imported counts as a bad one of its name."""
    for file in sorted((root / FOLDER).glob("[!.]*.sql")):
        yield file.stem, file, partial(_from_sql, root, file)
    seen = set()
    for file in sorted((root / FOLDER).glob("[!._]*.py")):
        module = f"{FOLDER}.{file.stem}"
        try:
            functions = list(planner.declared_in(root, module))
        except GaplessError as error:
            found.bad[file.name] = error
            continue
        for attribute, function in functions:
            if function not in seen:  # one file may import another's
                seen.add(function)
                name = function.__name__
                yield name, file, partial(_from_python, root, module, attribute, name)


def _link(found: Definitions, paths: Mapping[str, Path]) -> None:
    """Gives each definition its parents and its group, or finds it bad."""
    order, cycles = groups.in_order({name: d.plan.tables for name, d in found.good.items()})
    for name in order:
        definition = found.good.pop(name)
        if problem := _unlinkable(definition, found, cycles.get(name)):
            found.bad[name] = InvalidInput(f"{FOLDER}/{paths[name].name}: {problem}")
        else:
            definition.parents.update({each: found.good[each] for each in definition.plan.tables})
            found.good[name] = definition
    reads = {name: () if d.is_recomputed else d.plan.tables for name, d in found.good.items()}
    for names in groups.connected(reads):
        for name in names:
            found.good[name].group.extend(found.good[each] for each in names)


def _unlinkable(definition: Definition, found: Definitions, cycle: list[str] | None) -> str | None:
    if cycle == [name := definition.name] * 2:
        return (
            f"{name} reads itself, which is a cycle. If it is to read a log of that name, the log "
            "has no schema yet; `gapless import` saves one, or events.py can declare its events."
        )
    if cycle:
        return f"Projections may not read one another in a cycle: {' reads '.join(cycle)}."
    for parent in definition.plan.tables:
        if parent not in found.good:
            return f"It reads the projection {parent}, which is not valid."
        if found.good[parent].is_recomputed and not definition.is_recomputed:
            return (
                f"It reads {parent}, which is recomputed and so has no changes to follow. Set "
                f"recompute_every in [projections.{name}] too, or remove it from {parent}."
            )
    return None


def _for_topics(definition: Definition) -> Definition:
    """Applies the settings of the foreign topics that it reads."""
    plan, views = definition.plan, []
    for view in plan.views:
        if isinstance(topic := definition.decoders.get(view.source), ForeignColumns):
            view = view.of_topic(topic.settings, topic.columns, len(plan.logs) == 1)
        if view.is_latest and isinstance(plan, FoldPlan) and not definition.is_recomputed:
            raise InvalidInput(
                f'[topics.{view.source}] says tombstones = "delete", and a fold cannot take a '
                "replaced record back. Write a SELECT, or set recompute_every."
            )
        if view.is_latest and definition.settings.ordered is False and not definition.is_recomputed:
            raise InvalidInput(
                f"Only the latest events of {view.source} count. That needs order: remove "
                "`ordered` from the projection."
            )
        views.append(view)
    return replace(definition, plan=replace(plan, views=tuple(views)))


def _checked(name: str, settings: ProjectionSettings) -> ProjectionSettings:
    check_name("projection", name)
    if settings.recompute_every is not None and settings.on_bad_event == "quarantine":
        raise InvalidInput("A recomputed projection has no quarantine. Remove on_bad_event.")
    return settings


def _from_sql(
    root: Path, file: Path, settings: ProjectionSettings, is_table: IsTable
) -> Definition:
    try:
        text = files.decode(file.read_bytes())  # PowerShell's `echo` writes UTF-16
    except UnicodeDecodeError:
        raise InvalidInput("It is not UTF-8 text. Save it as UTF-8.") from None
    is_recomputed = settings.recompute_every is not None
    plan = sql.make_plan(
        text, lambda log: decoder(root, log).columns, recomputed=is_recomputed, is_table=is_table
    )
    uses = mentioned_in(text)
    decoders = {log: decoder(root, log, uses=uses) for log in plan.logs}
    typed = (log for log, each in decoders.items() if isinstance(each, TypedColumns))
    reads = {log: catalog.reader(root, log).reads() for log in typed}
    styled = ({log: former_fingerprint(d, uses, s) for log, d in decoders.items()} for s in Style)
    former = frozenset(combined(plan.fingerprint, settings, e) for e in styled if not plan.tables)
    return Definition(file.stem, plan, decoders, settings, reads, former)


def mentioned_in(query: str) -> Callable[[str], bool]:
    """Returns a test for whether a query may read a column."""
    span, tree = parse(query)
    words = {token.text.lower() for token in span.tokens}
    takes_all = any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star))
    return lambda column: takes_all or "natural" in words or column.lower() in words


def _from_python(
    root: Path,
    module: str,
    attribute: str,
    name: str,
    settings: ProjectionSettings,
    is_table: IsTable,
) -> Definition:
    planned = planner.make_plan(
        root, module, attribute, is_table, settings.recompute_every is not None
    )
    if isinstance(planned.plan, FoldPlan) and settings.ordered is False:
        raise InvalidInput(f"A fold is always ordered. Remove `ordered` from [projections.{name}].")
    pairs = ((plan, dict.fromkeys(planned.decoders, each)) for plan, each in planned.former)
    former = frozenset(combined(plan, settings, decoders) for plan, decoders in pairs)
    return Definition(name, planned.plan, planned.decoders, settings, planned.reads, former)
