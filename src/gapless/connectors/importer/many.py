"""Imports many files as one. Spark reads them in parallel, and their rows are stored in order.

Each file is read by the code that reads a single one, and is known to the log in the same way.
Their columns are settled together, so one file can show the date order of another.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice
from pathlib import Path

from gapless.connectors.importer import distributed, identity, job, listing, passes
from gapless.connectors.importer.drafts import Draft
from gapless.connectors.importer.identity import Deduplicator, Find
from gapless.connectors.importer.job import ImportReport, Keep, Progress
from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.rows import BadRow
from gapless.connectors.importer.survey import Profile
from gapless.connectors.importer.tasks import LINES, File
from gapless.errors import InvalidInput, counted
from gapless.schema.types import Columns
from gapless.tables.context import ProjectContext
from gapless.tables.spark import session


def import_files(
    project: ProjectContext,
    paths: Sequence[Path],
    options: ImportOptions,
    progress: Progress = lambda *_: None,
) -> ImportReport:
    """Appends the new rows of these files, folders and patterns. A crash is as for one file."""
    found = listing.files(paths)
    filled = [path for path in found if path.stat().st_size]
    files = [File(number, path.resolve(), str(path)) for number, path in enumerate(filled)]
    notes = [f"{counted(len(found) - len(filled), 'empty file')} left out."] * (filled != found)
    work = _Import(project, options, files, progress, notes)
    with session.translating():
        return job.run(project, options, work.check, progress)


@dataclass
class _Import:
    project: ProjectContext
    options: ImportOptions
    files: list[File]
    progress: Progress
    notes: list[str]
    units: dict[int, str] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)

    def check(self, saved: Columns | None, find: Find | None, keep: Keep) -> ImportReport:
        try:
            return self._check(saved, find, keep)
        except BadRow as error:
            number, line = divmod(error.line, LINES)
            own = BadRow(line, error.column, error.problem).describe(self.units[number])
            raise InvalidInput(f"{self.files[number].name}, {own}") from error

    def _check(self, saved: Columns | None, find: Find | None, keep: Keep) -> ImportReport:
        spark = self.project.spark().sparkContext
        root, delimiters, wanted, rows = Profile(), set(), [], 0
        first_with: dict[str, File] = {}
        for file, surveyed in distributed.surveyed(spark, self.options, self.files):
            self.units[file.number] = surveyed.unit
            self.notes += [f"{file.name}: {note}" for note in surveyed.notes]
            root.absorb(surveyed.root, file.number * LINES)
            delimiters.add(surveyed.delimiter)
            self.progress("Reading", rows := rows + surveyed.rows, None)
            original = first_with.setdefault(surveyed.digest, file)
            if surveyed.rows and (original is file or self.options.file_id):
                wanted.append((file, surveyed.rows))
            elif surveyed.rows:
                self.notes.append(f"{file.name} is a copy of {original.name}, and is left out.")
        if not rows:
            return ImportReport(saved or {}, saved, notes=tuple(self.notes))

        delimiter = ";" if ";" in delimiters else None  # the only one that bears on numbers
        plan = passes.make_plan(root, delimiter, self.options, saved, is_empty=find is None)
        total = sum(count for _, count in wanted)
        with closing(distributed.drafted(spark, plan, wanted)) as batches:
            drafts = chain.from_iterable(self._reporting(batches, total))
            added = keep(self._deduplicated(drafts, find))
        self.skipped["repeated"] += rows - total
        notes = (*self.notes, *plan.notes)
        return ImportReport(plan.row_type.fields, saved, rows, added, notes=notes, **self.skipped)

    def _deduplicated(self, drafts: Iterator[Draft], find: Find | None) -> Iterator[Draft]:
        if self.options.id:
            yield from Deduplicator(self.options, find, self._locate, self.skipped).new(drafts)
            return
        openings: dict[str, File] = {}
        for number, of_file in groupby(drafts, lambda draft: draft.line // LINES):
            options, file = self.options, self.files[number]
            if options.file_id:
                # The project's folder is the same whichever way the user wrote the path.
                path = Path(os.path.relpath(file.path, self.project.root)).as_posix()
                options = replace(options, file_id=f"{options.file_id}/{path}")
            else:
                of_file = _apart_from(openings, file, of_file)
            yield from Deduplicator(options, find, skipped=self.skipped).new(of_file)

    def _locate(self, line: int) -> str:
        number, line = divmod(line, LINES)
        return f"{self.files[number].name}, {self.units[number]} {line}"

    def _reporting(self, batches: Iterator[list[Draft]], total: int) -> Iterator[list[Draft]]:
        done = 0
        for batch in batches:
            self.progress("Checking", done := done + len(batch), total)
            yield batch


def _apart_from(openings: dict[str, File], file: File, drafts: Iterator[Draft]) -> Iterator[Draft]:
    """Refuses overlap with earlier files of this import, which the store does not have yet."""
    start = list(islice(drafts, identity.OPENING_ROWS))
    first_id, key = identity.file_ids(start)
    ids = first_id, f"{key}-2"
    if other := next((openings[id] for id in ids if id in openings), None):
        raise InvalidInput(
            f"{file.name} starts like {other.name}, so the log would take them for one file. "
            "Leave one out, or pass --file-id with a name, which tells files apart by their paths."
        )
    yield from identity.without_overlap(chain(start, drafts), lambda ids: openings.keys() & ids)
    openings |= dict.fromkeys(ids, file)
