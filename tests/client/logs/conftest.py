import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest

import gapless
from tests.client.logs.shop import PRELUDE


@pytest.fixture
def make(tmp_path: Path) -> Iterator[Callable[..., gapless.Project]]:
    """A new project from the text of its files. Python files get the usual imports."""
    numbers = count()

    def project(events: str = "", toml: str = "", **projections: str) -> gapless.Project:
        root = tmp_path / f"project {next(numbers)}"
        (root / "projections").mkdir(parents=True)
        (root / "gapless.toml").write_text(textwrap.dedent(toml))
        if events:
            (root / "events.py").write_text(PRELUDE + textwrap.dedent(events))
        for name, text in projections.items():
            if text.startswith("SELECT"):
                (root / "projections" / f"{name}.sql").write_text(text)
            else:
                head = PRELUDE + "from events import *\n" * bool(events)
                (root / "projections" / f"{name}.py").write_text(head + textwrap.dedent(text))
        return projects.enter_context(gapless.open(root))

    with ExitStack() as projects:
        yield project
