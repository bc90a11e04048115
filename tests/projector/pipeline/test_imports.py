"""A module that another thread is still importing is in `sys.modules`, without its names."""

import sys
from types import ModuleType

import pytest

from gapless.cli.main import main
from gapless.core.forks import PerProcess
from gapless.ops.runner.run import Run
from gapless.ops.runner.worker import Pace, Worker
from gapless.tables.context import ProjectContext
from gapless.tables.spark.jvm import Jvm


@pytest.fixture(autouse=True)
def half_imported_spark(monkeypatch):
    monkeypatch.setitem(
        sys.modules, "gapless.tables.spark.session", ModuleType("gapless.tables.spark.session")
    )


def test_a_run_watches_its_workers_meanwhile(tmp_path):
    class Waiting(Worker):
        def step(self):
            return Pace.DONE if watched else Pace.IDLE

        def close(self): ...

    class Watching(Run):
        def start(self):
            self._sinks["waiting"] = worker = Waiting("waiting", once=True)
            worker.start()

        def _watch(self):
            super()._watch()
            watched.append(True)

    watched = []
    (tmp_path / "gapless.toml").touch()
    with ProjectContext(tmp_path) as project:
        assert Watching(project, once=True)() == []
    assert watched


def test_a_command_ends_meanwhile(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gapless.tables.spark.jvm.own", PerProcess(Jvm))  # spares other tests' JVM
    monkeypatch.setattr(sys, "argv", ["gapless", "--help"])
    with pytest.raises(SystemExit, match="0"):
        main()
