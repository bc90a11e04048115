"""A database that is dropped, made again and restored is waited for, and left alone meanwhile."""

import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

from gapless.core.events import Append
from gapless.core.settings import LogSettings
from gapless.errors import GaplessError, Unavailable
from gapless.ops.drills.kit.postgres import programs
from gapless.store import open_store
from tests.projector.pipeline.rig import Rig
from tests.servers import eventually
from tests.store.kit import event


def dump(url):
    """The steps of a restore: tables, rows, indexes."""
    return [
        subprocess.check_output([programs() / "pg_dump", f"--section={section}", url])
        for section in ("pre-data", "data", "post-data")
    ]


def restore(url, section):
    command = [programs() / "psql", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(command, input=section, check=True, stdout=subprocess.DEVNULL)


def append(store, id):
    return store.append("log", [Append("s", [event(id)])])[0].version


@pytest.mark.parametrize("in_place", [False, True])
def test_nothing_is_read_or_written_until_a_restore_has_ended(url, admin, own, in_place):
    store, name = own(open_store(url)), url.rpartition("/")[2]
    store.create_log("log", LogSettings())
    append(store, "before")
    sections = dump(url)
    if in_place:
        restore(url, b"DROP SCHEMA public CASCADE; CREATE SCHEMA public;")
    else:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    with pytest.raises(Unavailable):
        store.logs()
    if not in_place:
        with pytest.raises(Unavailable, match="does not exist any more"):
            store.logs()
        admin.execute(f"CREATE DATABASE {name}")
    for number, section in enumerate(sections):
        with pytest.raises(Unavailable, match=r"lacks .* being restored"):
            append(store, "during")
        with pytest.raises(Unavailable, match=r"lacks .* being restored"):
            open_store(url, existing=number == 0)
        restore(url, section)
    assert append(store, "after") == 2


def test_run_outlives_a_restore(url, admin, kafka, tmp_path):
    name, output = url.rpartition("/")[2], tmp_path / "output"
    with closing(Rig(tmp_path, kafka, store=url, partitions=1).declare()) as rig:
        rig.publish([])
        rig.fill(3)
        command = [sys.executable, "-m", "gapless", "run", "--only", "relay"]
        with output.open("w") as file, subprocess.Popen(command, cwd=tmp_path, stderr=file) as run:

            def wait_for(words):
                eventually(lambda: run.poll() is not None or words in output.read_text())
                assert run.poll() is None, output.read_text()

            try:
                eventually(lambda: rig.positions() == [1, 2, 3])
                tables, rows, indexes = dump(url)
                admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
                wait_for("does not exist any more")
                admin.execute(f"CREATE DATABASE {name}")
                wait_for("lacks the table")
                with psycopg.connect(url) as plain:
                    assert not plain.execute("SELECT FROM pg_stat_user_tables").rowcount
                restore(url, tables + rows)
                wait_for("lacks a unique index")
                restore(url, indexes)
                rig.reopen()
                rig.fill(1)
                eventually(lambda: rig.positions()[-1] == 4)
                assert run.poll() is None
            finally:
                run.terminate()


@pytest.mark.parametrize("error", [GaplessError("It is odd."), KeyError("odd")])
def test_no_failure_to_look_for_new_work_ends_a_run(error, tmp_path, caplog):
    from gapless.ops.runner.run import Run
    from gapless.tables.context import ProjectContext

    outcomes = [None, error, error, KeyboardInterrupt()]

    class Failing(Run):
        def start(self):
            if outcome := outcomes.pop(0):
                raise outcome

    (tmp_path / "gapless.toml").touch()
    with ProjectContext(tmp_path) as project, pytest.raises(KeyboardInterrupt):
        Failing(project)()
    assert ["odd" in message for message in caplog.messages] == [True]
