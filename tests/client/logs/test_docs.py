"""The example and the code in the docs, run as they are printed.

A block that starts with a file's name is that file, or an excerpt of it if it is under examples/.
The other Python blocks of a page are one program.
"""

import inspect
import re
import runpy
import subprocess
import sys
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import pytest

from gapless.schema import code
from gapless.testing.sandbox import table
from tests.client.logs.shop import classes

REPOSITORY = Path(__file__).parents[3]
EXAMPLE = REPOSITORY / "examples" / "orders"
EXAMPLE_TESTS = EXAMPLE / "tests" / "test_orders.py"


def lay_out(page: str, root: Path) -> str:
    program, text = "", next(REPOSITORY.glob(f"docs/*/{page}.md")).read_text()
    for name, body in re.findall(r"```(?:python|sql)\n(?:(?:#|--) (\S+)\n)?(.*?)```", text, re.S):
        if name.startswith("examples/"):
            assert body in (REPOSITORY / name).read_text()
        elif name:
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(body)
        else:
            program += body
    return program


@pytest.mark.parametrize("page", ["events", "commands", "recipes", "testing", "tutorial"])
def test_the_code_of_a_page_runs_or_is_the_examples(page, make):
    root = make().root
    (root / "page.py").write_text(lay_out(page, root))
    subprocess.run([sys.executable, "page.py"], cwd=root, check=True)


def test_the_python_projections_of_the_docs_give_their_tables(make, spark):
    project = make()
    lay_out("python-projections", project.root)
    log, events = project.log("sensors"), classes(project)
    log.append("a", [events.Measured(room="hall", degrees=degrees) for degrees in (10.0, 35.0)])
    log.append("b", [events.Measured(room="hall", degrees=1.0), events.Removed()])

    assert [row["degrees"] for row in table(project, "alarms")] == [35]
    assert table(project, "sensors_now") == [{"_stream": "a", "_version": 2, "degrees": 35}]
    assert table(project, "rooms") == [{"room": "hall", "peak": 35, "n": 3}]
    assert [(row["_stream"], row["value"]) for row in table(project, "smoothed")] == [("a", 15)]


def test_the_saga_expires_once_what_is_due_and_still_unpaid(make, spark):
    project = make()
    lay_out("recipes", project.root)
    log, events, saga = project.log("bookings"), classes(project), code.module(project.root, "saga")
    now = datetime(2024, 1, 2, tzinfo=UTC)
    for booking, day in {"paid": 1, "just in time": 1, "due": 1, "later": 3}.items():
        log.append(booking, events.Reserved(deadline=now.replace(day=day)))
    log.execute("paid", saga.last, saga.pay)
    assert [row["booking"] for row in table(project, "unpaid")] == ["due", "just in time", "later"]

    log.execute("just in time", saga.last, saga.pay)
    for _ in range(2):
        saga.expire_due(project, now)
    outcomes = {name: [each.type for each in log.read(name)[1:]] for name in log.streams()}
    assert outcomes == {"paid": ["Paid"], "just in time": ["Paid"], "due": ["Expired"], "later": []}
    with pytest.raises(ValueError, match="not reserved"):
        log.execute("due", saga.last, saga.pay)


def test_a_forgotten_customer_has_no_address_and_frees_it(make, kafka, spark):
    topic = f'[kafka]\n"bootstrap.servers" = "{kafka}"\n[logs.users]\ntopic = "{uuid4()}"'
    root = make(toml=topic).root
    (root / "page.py").write_text(lay_out("recipes", root))
    code.enter(root)
    with chdir(root):
        page = runpy.run_path("page.py")
    with page["project"]:
        page["forget"]("user-1")
        assert [each.event.email for each in page["users"].read("user-1")] == [None]
        assert subprocess.call(["grep", "-r", "ada@example.com", root / ".gapless"]) == 1
        page["register"]("user-2", "ada@example.com")


@pytest.fixture
def gapless_root():
    return EXAMPLE


@pytest.fixture
def gapless_kafka(kafka):
    return kafka


@pytest.mark.parametrize("name", re.findall(r"def (test_\w+)", EXAMPLE_TESTS.read_text()))
@pytest.mark.server
def test_the_examples_own_tests_pass_with_the_test_kit(name, request):
    code.enter(EXAMPLE)
    test = runpy.run_path(str(EXAMPLE_TESTS))[name]
    fixtures = inspect.signature(test).parameters
    if fixtures:
        request.getfixturevalue("spark")
    test(*map(request.getfixturevalue, fixtures))


def test_the_walkthrough_finds_what_it_expects(kafka):
    subprocess.run([sys.executable, EXAMPLE / "walkthrough.py", kafka], check=True)
