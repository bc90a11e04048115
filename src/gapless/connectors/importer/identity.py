"""Finds the rows of a file that the log already has. The store is the only record of imports.

A row without an id of its own is known by its file and its number: `KEY-17`. Identical rows are
therefore distinct events, and a row that was edited meets its old self under the same id.

A file is recognised in two ways, so that no single change disguises it:

- The first row's id is a hash of its payload, and that event's metadata holds the key. This
  survives saving the file in another dialect.
- The key is a hash of rows 2 and 3 as spelled, so `KEY-2` can be looked up from the file alone.
  This survives other options, an edited first row, and new rows at the top.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import TypeAlias

from xxhash import xxh3_128_hexdigest

from gapless.connectors.importer.drafts import Draft
from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.rows import BadRow
from gapless.connectors.importer.spool import batches
from gapless.core.events import ERASED, StoredEvent

Find: TypeAlias = Callable[[Sequence[str]], Mapping[str, StoredEvent]]

OPENING_ROWS = 3
"""How many rows identify a file. Their spelling is always needed."""
_IF_ANOTHER_FILE = "If this is another file, pass --file-id with a name for it."


@dataclass
class Deduplicator:
    """Passes on the drafts that are new, each with its id, and counts the others."""

    options: ImportOptions
    find: Find | None
    """Looks up stored events by id. It is None if the log is empty."""
    locate: Callable[[int], str] = str
    """Describes a draft's line for an error message."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many drafts were `known`, `changed` or `repeated`, as `ImportReport` counts them."""

    def new(self, drafts: Iterator[Draft]) -> Iterator[Draft]:
        identified = self._distinct(drafts) if self.options.id else self._numbered(drafts)
        return self._unknown(identified, self.find) if self.find else identified

    def _unknown(self, drafts: Iterator[Draft], find: Find) -> Iterator[Draft]:
        for batch in batches(drafts):
            stored = find([draft.id for draft in batch])
            for draft in batch:
                if (event := stored.get(draft.id)) is None:
                    yield draft
                elif _same(draft, event):
                    self.skipped["known"] += 1
                elif self.options.skip_changed:
                    self.skipped["changed"] += 1
                else:
                    raise self._changed(draft)

    def _distinct(self, drafts: Iterable[Draft]) -> Iterator[Draft]:
        with closing(sqlite3.connect("")) as seen:  # a temporary file, once it outgrows its cache
            seen.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, content TEXT, line INTEGER)")
            for draft in drafts:
                content = xxh3_128_hexdigest(draft.payload)
                first_content, first_line = seen.execute(
                    "INSERT INTO ids VALUES (?, ?, ?) "
                    "ON CONFLICT (id) DO UPDATE SET line = line RETURNING content, line",
                    (draft.id, content, draft.line),
                ).fetchone()
                if first_line == draft.line:
                    yield draft
                elif first_content == content:
                    self.skipped["repeated"] += 1
                else:
                    raise BadRow(
                        draft.line,
                        self.options.id,
                        f"The id {draft.id!r} belongs to another row, at "
                        f"{self.locate(first_line)}. Give each row its own, or leave out --id.",
                    )

    def _numbered(self, drafts: Iterator[Draft]) -> Iterator[Draft]:
        if not (start := list(islice(drafts, OPENING_ROWS))):
            return
        first = start[0]
        rows: Iterator[Draft] = chain(start, drafts)
        if key := self.options.file_id:
            first.id = f"{key}-1"
        else:
            first.id, key = file_ids(start)
            stored = self.find([first.id, f"{key}-2"]) if self.find else {}
            if first.id in stored:
                key = json.loads(stored[first.id].metadata)["file"]
            elif stored:
                first.id = f"{key}-2"  # its old id is unknown, so another stored one stands in
            elif self.find:
                rows = without_overlap(rows, self.find)
            first.metadata = json.dumps({"file": key})
        for number, draft in enumerate(rows, 1):
            draft.id = draft.id or f"{key}-{number}"
            yield draft

    def _changed(self, draft: Draft) -> BadRow:
        if self.options.id:
            cause = f"The id {draft.id!r} is already stored with other content."
        else:
            cause = (
                "This file was imported before, with other content in this row or other options."
            )
        fix = (
            "Stored events never change: undo the difference, or pass --skip-changed to keep "
            "them and add only new rows."
        )
        other = "" if self.options.id else f" {_IF_ANOTHER_FILE}"
        return BadRow(draft.line, self.options.id, f"{cause} {fix}{other}")


def file_ids(start: Sequence[Draft]) -> tuple[str, str]:
    """Returns the two ids that a file's first three rows give it: the first id, and the key."""
    first_id = xxh3_128_hexdigest(_content(start[0].payload).encode())
    return first_id, _key(start[1:] if len(start) == OPENING_ROWS else start[:1])


def without_overlap(
    drafts: Iterable[Draft], find: Callable[[Sequence[str]], Collection[str]]
) -> Iterator[Draft]:
    """Refuses a new file that has the start of an imported one somewhere inside it."""
    previous: list[Draft] = []
    for batch in batches(drafts):
        starts = {f"{_key(pair)}-2": pair[0] for pair in pairwise(previous + batch)}
        if found := find(list(starts)):
            raise BadRow(
                min(starts[id].line for id in found),
                None,
                "This row and the next are near the start of a file that was imported before, so "
                "rows would be stored twice. Remove the imported rows from this file. "
                + _IF_ANOTHER_FILE,
            )
        yield from batch
        previous = batch[-1:]


def _key(drafts: Iterable[Draft]) -> str:
    return xxh3_128_hexdigest("".join(draft.spelling for draft in drafts).encode())


def _same(draft: Draft, event: StoredEvent) -> bool:
    if event.metadata.startswith(ERASED):  # nothing is left to compare, and it must not come back
        return True
    return (draft.stream, draft.type) == (event.stream, event.type) and (
        draft.payload == event.payload or _content(draft.payload) == _content(event.payload)
    )


def _content(payload: bytes) -> str:
    """Normalises a payload, so that reordered columns and integers that became text are equal."""
    try:
        return json.dumps(json.loads(payload, parse_int=str, parse_float=str), sort_keys=True)
    except ValueError:
        return payload.hex()  # an application appended it, in another format
