"""Renames a table, and its projection's file and settings.

One transaction renames the table and leaves a note. The note goes once the files have followed,
so a rename that was killed in between can be told from a wrong name.
"""

from collections.abc import Iterator

from gapless.core import jobs
from gapless.core.lease import holders
from gapless.core.settings import FILE_NAME, check_name, editing
from gapless.errors import InvalidInput, did_you_mean
from gapless.ops.lifecycle.tables import forget_notes, readers_of
from gapless.store import readers
from gapless.tables.context import ProjectContext
from gapless.tables.models import retiring
from gapless.tables.projections import definitions
from gapless.tables.projections.logs import is_log

_KIND = "renaming"


def rename(project: ProjectContext, old: str, new: str) -> list[str]:
    """Returns a sentence for each file that it has changed, and for what is left to do."""
    models, root = project.models, project.root
    file, target = (
        root / definitions.FOLDER / f"{check_name('projection', name)}.sql" for name in (old, new)
    )
    settings = editing.with_section_renamed(root, "projections", old, new) if old != new else None
    defined = definitions.load(root, project.settings)
    if not ((note := models.notes.get(_KIND, old)) and note.text == new and models.find(new)):
        _check(project, defined, old, new, has_file=file.exists())
        with models.database.transaction():
            retiring.rename(models, old, new)
            if heals := models.notes.get("heals", jobs.projection(old)):
                models.notes.put("heals", jobs.projection(new), heals.text)
            forget_notes(project, old)
            models.notes.put(_KIND, old, new)
    told = []
    if file.exists() and not target.exists():
        file.rename(target)
        told.append(f"{definitions.FOLDER}/{file.name} is now {target.name}.")
    if settings is not None:
        editing.save(root, settings)
        told.append(f"[projections.{old}] in {FILE_NAME} is now [projections.{new}].")
    for log in models.get(new).logs if project.has_store else ():
        if reads := readers.of(project.store, log).get(jobs.projection(old)):
            readers.record(project.store, log, jobs.projection(new), reads)
    if project.has_store:
        readers.forget(project.store, jobs.projection(old))
    models.notes.drop(_KIND, old)
    live = models.live_generations()
    for reader in sorted({*readers_of(defined, live, old), *readers_of(defined, live, new)}):
        told.append(f"{reader} reads it. Name {new} there, and run `gapless rebuild {reader}`.")
    return [*told, *_mismatch(project, new)]


def _check(
    project: ProjectContext, defined: definitions.Definitions, old: str, new: str, *, has_file: bool
) -> None:
    models = project.models
    if not models.find(old):
        raise InvalidInput(f"There is no table {old!r}. {did_you_mean(old, models.names())}")
    if old == new:
        raise InvalidInput(f"The table is named {old} already. Give it another name.")
    if old in defined.good and not has_file:
        raise InvalidInput(
            f"{old} is a Python projection, and has its function's name. Rename the function to "
            f"{new} first, and then run this again."
        )
    is_taken = new in defined.good or (project.root / definitions.FOLDER / f"{new}.sql").exists()
    if has_file and is_taken:
        raise InvalidInput(f"There is a projection {new} already. Choose another name.")
    if is_log(project.root, new) and readers_of(defined, models.live_generations(), old):
        raise InvalidInput(
            f"A query that names {new} reads the log, so none could read this table any more. "
            "Choose another name."
        )
    for name in {*models.group(old), new}:
        if holders(models.notes, jobs.projection(name)):
            raise InvalidInput(
                f"A projector is keeping {old}, and would make it again. Stop `gapless run` first."
            )


def _mismatch(project: ProjectContext, new: str) -> Iterator[str]:
    models, defined = project.models, definitions.load(project.root, project.read_settings())
    if new not in defined.names:
        yield f"No projection is named {new}, so the table stays as it is."
    elif new in defined.good and not defined.good[new].matches(models.get(new).fingerprint):
        yield f"It was filled by another definition than today's. Run `gapless rebuild {new}`."
