import json
from collections.abc import Iterator
from decimal import Decimal

import pytest

from gapless.connectors.importer import ImportOptions, ImportReport, import_file
from gapless.core.events import StoredEvent
from gapless.errors import InvalidInput
from gapless.schema import log_schema
from gapless.tables.context import ProjectContext


class Shop:
    """A project with one log, `sales`, whose streams are named by the column `key`."""

    def __init__(self, project: ProjectContext) -> None:
        self.project = project

    def load(self, content: str | bytes, name: str = "file.csv", **options) -> ImportReport:
        path = self.project.root / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return import_file(
            self.project, path, ImportOptions(**{"log": "sales", "stream": "key"} | options)
        )

    def refusal(self, content: str | bytes, name: str = "file.csv", **options) -> str:
        """The message of an import that must fail and change nothing."""
        before = self.events(), self.types()
        with pytest.raises(InvalidInput) as raised:
            self.load(content, name, **options)
        assert (self.events(), self.types()) == before
        return str(raised.value)

    def events(self) -> list[StoredEvent]:
        store = self.project.store
        if not store.find_log("sales"):
            return []
        return list(store.read("sales", 0, 0, store.heads("sales")[0].position))

    def rows(self) -> list[dict]:
        return [json.loads(event.payload, parse_float=Decimal) for event in self.events()]

    def types(self) -> dict[str, str]:
        columns = log_schema.load(self.project.root, "sales") or {}
        return {name: str(of) for name, of in columns.items()}


@pytest.fixture
def store_url(tmp_path) -> str:
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def shop(tmp_path, store_url) -> Iterator[Shop]:
    settings = f'[store]\nurl = "{store_url}"\n[logs.sales]\npartitions = 1\n'
    (tmp_path / "gapless.toml").write_text(settings)
    with ProjectContext(tmp_path) as project:
        yield Shop(project)
