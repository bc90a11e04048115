"""An import stores and says what release 0.1 did, so a file is still known after an upgrade."""

import json

import pytest

from gapless.connectors.importer import ImportOptions, import_file
from gapless.tables.context import ProjectContext
from tests.connectors.importer.release_cases import CASES, OUTCOMES, new_project, outcome


@pytest.mark.parametrize("name", CASES)
def test_events_and_messages_are_those_of_the_release(name, tmp_path):
    expected = json.loads(OUTCOMES.read_text())[name]
    with ProjectContext(new_project(tmp_path)) as project:

        def load(path, options):
            return import_file(project, path, ImportOptions(**options))

        assert outcome(tmp_path, load, *CASES[name]) == expected
        if "added" in expected:
            assert outcome(tmp_path, load, *CASES[name])["events"] == expected["events"]
