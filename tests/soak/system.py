"""What the soak runs: projects on one log, their `gapless run` processes, and writers."""

import logging
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, Signals

import psutil
import tomli_w

from gapless.ops.drills.kit.stage import wait_for
from tests.soak.record import LOG

_log = logging.getLogger(__name__)
QUERIES = {
    "lines": f"SELECT _id AS id, _stream AS stream, _version AS version, cents FROM {LOG}",
    "balances": (
        "SELECT _stream AS stream, count(*) AS payments, sum(cents) AS balance, "
        f"max_by(cents, _version) AS latest FROM {LOG} GROUP BY _stream"
    ),
    "pairs": (
        "SELECT a._stream AS stream, b._stream AS other, b.cents "
        f"FROM latest.{LOG} a JOIN latest.{LOG} b ON pmod(a.cents, 50) = pmod(b.cents, 50)"
    ),
    "rivals": "SELECT stream, count(*) AS others, max(cents) AS most FROM pairs GROUP BY stream",
}
GAPLESS_RUN = (sys.executable, "-m", "gapless", "run")
_WRITER_PATIENCE_SECONDS = 300


def make_project(root: Path, bootstrap: str, **sections: object) -> Path:
    sections["kafka"] = {"bootstrap.servers": bootstrap}
    # These JVMs are killed before an optimizing compiler could repay its work.
    sections["spark"] = {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}
    (root / "gapless.toml").write_text(tomli_w.dumps(sections))
    shutil.copy(Path(__file__).with_name("events.py"), root)
    (root / "projections").mkdir()
    for name, query in QUERIES.items():
        (root / "projections" / f"{name}.sql").write_text(query)
    return root


class Process:
    """`gapless run --only ROLE` and its descendants.

    Spark's JVM has a session of its own, so each process is signalled by itself.
    """

    def __init__(self, name: str, root: Path, role: str, logs: Path) -> None:
        self.name, self.has_jvm = name, role == "projector"
        self.deaths: list[str] = []
        """The processes that ended by themselves."""
        self.jvms = Counter[str]()
        """How often its JVM was seen to be frozen or killed by a fault."""
        self._root, self._role = root, role
        self._log = logs / f"{name.replace(' ', '-')}.log"
        self._child: psutil.Popen | None = None
        self._jvm: psutil.Process | None = None

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._child = psutil.Popen(
                [*GAPLESS_RUN, "--only", self._role],
                cwd=self._root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def watch(self) -> None:
        """Notes an end that no fault caused, and then starts anew so that the soak can go on."""
        if self._child is None:
            return
        if (status := self._child.poll()) is not None:
            self.deaths.append(f"{self.name} ended with {status}. See {self._log}.")
        elif self._jvm and _is_gone(self._jvm):
            self.deaths.append(f"The JVM of {self.name} ended. See {self._log}.")
        else:
            if self.has_jvm and not self._jvm:
                self._jvm = next(filter(_is_spark, self._family()), None)
            return
        _log.error("%s", self.deaths[-1])
        self.close()
        self.start()

    def freeze(self) -> None:
        self._strike(self._suspend, _is_stopped, "frozen")

    def thaw(self) -> None:
        self._signal(SIGCONT)

    def kill(self) -> None:
        self._strike(self.close, _is_gone, "killed")

    def close(self) -> None:
        if self._child:
            self._suspend()
            self._signal(SIGKILL)
            self._child.wait()
            self._child = self._jvm = None

    def _strike(
        self, act: Callable[[], None], shows: Callable[[psutil.Process], bool], outcome: str
    ) -> None:
        wait_for(f"the JVM of {self.name}", lambda: self.watch() or self._jvm or not self.has_jvm)
        jvm = self._jvm
        act()
        if jvm:
            wait_for(f"the JVM of {self.name} to be {outcome}", lambda: shows(jvm), 60)
            self.jvms[outcome] += 1

    def _suspend(self) -> None:
        """Until no new process turns up, since one may fork while the others are stopped."""
        stopped: set[psutil.Process] = set()
        while not stopped.issuperset(family := self._signal(SIGSTOP)):
            stopped.update(family)

    def _signal(self, number: Signals) -> set[psutil.Process]:
        family = self._family()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return family

    def _family(self) -> set[psutil.Process]:
        """The JVM is a root too, since it is an orphan once its parent has died."""
        family = set()
        for root in filter(None, (self._child, self._jvm)):
            with suppress(psutil.NoSuchProcess):
                family.update([root, *root.children(recursive=True)])
        return family


class WriterProcess:
    """A writer and the workers that it forks, in one process group."""

    def __init__(self, name: str, root: Path, seed: int, workers: int, logs: Path) -> None:
        self.deaths: list[str] = []
        self._name, self._log = name, logs / f"{name}.log"
        path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                [sys.executable, "-m", "tests.soak.writer", logs, name, str(seed), str(workers)],
                cwd=root,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def watch(self) -> None:
        status = self._child.poll()
        if status or (status == 0 and not self._child.stdin.closed):
            self._note(f"ended with {status}")

    def stop(self) -> None:
        self.watch()
        try:
            self._child.communicate(timeout=_WRITER_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self._note("hangs")
        self.watch()

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, SIGKILL)
        self._child.wait()

    def _note(self, what: str) -> None:
        if not self.deaths:
            self.deaths.append(f"{self._name} {what}. See {self._log}.")
            _log.error("%s", self.deaths[-1])


def _is_spark(process: psutil.Process) -> bool:
    """Not the launcher, a JVM that only prints the command line of this one."""
    with suppress(psutil.NoSuchProcess):
        classes = [word for word in process.cmdline() if word.startswith("org.apache.spark.")]
        return process.name() == "java" and classes[:1] == ["org.apache.spark.deploy.SparkSubmit"]
    return False


def _is_stopped(process: psutil.Process) -> bool:
    return process.status() == psutil.STATUS_STOPPED


def _is_gone(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True
