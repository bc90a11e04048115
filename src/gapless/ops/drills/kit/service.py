"""One Gapless project that keeps a row per event, and what its table says of the damage."""

from itertools import groupby
from pathlib import Path
from typing import Any

import tomli_w

from gapless.core import settings
from gapless.ops.drills.kit.record import AppendRecord, Event
from gapless.ops.drills.kit.stage import wait_for
from gapless.ops.runner.run import Run
from gapless.schema import log_schema
from gapless.schema.types import Scalar
from gapless.tables.context import ProjectContext
from gapless.tables.projections import definitions

TABLE = "applied"

# Rows of one commit become visible together, so order is a matter of which commit wrote each.
_JOURNAL = (
    "CREATE TABLE journal (number INTEGER, revision TEXT)",
    f"""CREATE TRIGGER journal AFTER INSERT ON {TABLE} BEGIN
        INSERT INTO journal SELECT NEW.number, revision FROM _gapless_generations;
    END""",
)


class Service:
    def __init__(self, name: str, root: Path, log: str, sections: dict[str, Any]) -> None:
        (root / settings.FILE_NAME).write_text(tomli_w.dumps(sections))
        log_schema.save(root, log, {"number": Scalar.BIGINT, "stream": Scalar.STRING})
        (root / definitions.FOLDER).mkdir()
        query = f"SELECT number, _stream AS stream FROM {log}"
        (root / definitions.FOLDER / f"{TABLE}.sql").write_text(query)
        self.name, self.project = name, ProjectContext(root)
        self._runs: list[Run] = []

    @property
    def reads(self) -> int:
        return sum(run.events_read for run in self._runs)

    def start(self) -> None:
        self._runs.append(Run(self.project, only=[TABLE]))
        self._runs[-1].start()

    def stop(self) -> None:
        for run in self._runs:
            run.stop()

    def finish(self) -> None:
        """Stop, then read whatever is left, so that a late repeat would show."""
        self.stop()
        self._runs.append(Run(self.project, once=True, only=[TABLE]))
        self._runs[-1]()

    def keep_journal(self) -> None:
        """Call it after the first start and before the first append."""
        models = self.project.models
        wait_for("Spark to make the table", lambda: models.find(TABLE))
        for statement in _JOURNAL:
            models.database.execute(statement)

    def rows(self) -> list[Event]:
        rows = self.project.models.database.rows(f"SELECT number, stream FROM {TABLE}")
        return [Event(*row) for row in rows]

    def has_all(self, record: AppendRecord) -> bool:
        return record.acknowledged <= set(self.rows())

    def applied(self) -> list[Event]:
        """The table's rows, in the order in which a reader could have seen them."""
        journal = self.project.models.database.rows(
            "SELECT number, revision FROM journal ORDER BY rowid"
        )
        commit_of: dict[int, int] = {}
        for commit, (_, rows) in enumerate(groupby(journal, key=lambda row: row[1])):
            commit_of = {number: commit for number, _ in rows} | commit_of
        return sorted(self.rows(), key=lambda event: (commit_of[event.number], event))
