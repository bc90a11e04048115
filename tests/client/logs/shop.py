"""What the tests of applications share."""

import textwrap
from types import ModuleType
from uuid import uuid4

import gapless
from gapless.core.events import JSON, Append, NewEvent
from gapless.schema import code

PRELUDE = """\
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID
import gapless
from gapless import Event
"""

BANK = """
class Paid(Event, log="bank"):
    amount: int

class Noted(Event, log="bank"):
    text: str = ""

class Mailed(Event, log="mail"):
    pass
"""


def classes(project: gapless.Project) -> ModuleType:
    code.refresh(project.root)
    return code.events(project.root)


def edit(project: gapless.Project, events: str) -> None:
    (project.root / "events.py").write_text(PRELUDE + textwrap.dedent(events))
    code.refresh(project.root)


def put(project, log, stream, type, version, payload, content_type=JSON):
    """An event as some other producer would store it."""
    project.store.create_log(log, project.settings.log(log))
    event = NewEvent(uuid4().hex, type, payload, None, version, content_type)
    return project.store.append(log, [Append(stream, [event])])[0]
