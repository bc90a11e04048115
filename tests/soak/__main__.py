"""`python -m tests.soak [--seconds N] [--seed N]`. Exits 0 only if nothing at all went wrong."""

import argparse
import logging
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from gapless.core.settings import NO_STORE
from gapless.ops.drills.kit import topics
from gapless.ops.drills.kit.postgres import LocalPostgres
from gapless.ops.drills.kit.stage import Stage, TooLong, wait_for
from tests.soak import differences
from tests.soak.checker import Checker
from tests.soak.faults import Faults
from tests.soak.proxy import Proxy
from tests.soak.record import LOG, Record
from tests.soak.strays import Strays
from tests.soak.system import Process, WriterProcess, make_project

_log = logging.getLogger("tests.soak")
_WRITERS = {"writer-1": 0, "writer-2": 0, "forking-writer": 3}
"""By name, how many forked workers each keeps."""
_PATIENCE_SECONDS = 900
_RECOVERY_SECONDS = 300
_LONGEST_SILENT_WAIT_SECONDS = 180


class Soak:
    def __init__(self, resources: ExitStack, seed: int, logs: Path) -> None:
        enter = resources.enter_context
        stage, postgres = enter(Stage()), enter(LocalPostgres())
        cluster, proxy = stage.cluster(3), enter(Proxy(postgres.port))
        self._seed, self._proxy, self._bootstrap = seed, proxy, cluster.bootstrap
        self._store = postgres.new_database()
        self._models = {n: postgres.new_database() for n in ("projector", "outside projector")}
        owner, outsider = (
            make_project(
                stage.folder("soak"),
                cluster.bootstrap,
                store={"url": proxy.through(store)},
                models={"url": proxy.through(models)},
            )
            for store, models in zip((self._store, NO_STORE), self._models.values(), strict=True)
        )
        self._record = Record(logs)
        self._checker = Checker(self._record, self._models)
        self._strays = Strays(cluster.bootstrap, self._store, stage.folder("strays"))
        self._writers = [
            enter(closing(WriterProcess(name, owner, seed, workers, logs)))
            for name, workers in _WRITERS.items()
        ]
        self._processes = [
            Process("relay 1", owner, "relay", logs),
            Process("relay 2", owner, "relay", logs),
            Process("projector", owner, "projector", logs),
            Process("outside projector", outsider, "projector", logs),
        ]
        for process in self._processes:
            enter(closing(process)).start()
        self._faults = Faults(seed, cluster, postgres, proxy, self._strays, self._processes)

    def run(self, seconds: float) -> bool:
        wait_for("the first rows", lambda: self._applied() or self._deaths(), _PATIENCE_SECONDS)
        if deaths := self._deaths():
            raise SystemExit("\n".join(deaths))
        with self._checker.running():
            self._faults.rage(seconds, self._watch, self._await_recovery)

        _log.info("Stopping the writers.")
        for each in self._writers:
            each.stop()
        stopped, applied = time.monotonic(), self._applied()
        self._checker.settle(record_is_whole=True)
        record = self._record.payments
        patience = 60 if self._deaths() else _PATIENCE_SECONDS  # it has failed anyway
        with suppress(TooLong):  # what has not come by then is a difference
            wait_for("the projectors", lambda: self._applied() >= len(record), patience)
            wait_for(
                "the relay", lambda: not differences.in_topic(self._published(), record), patience
            )
        caught_up = time.monotonic() - stopped

        found, deaths, checker = self._differences(), self._deaths(), self._checker
        self._faults.check_servers()
        jvms, waited = sum((p.jvms for p in self._processes), Counter()), self._proxy.longest_wait
        figures = [
            ("seed", self._seed),
            ("events acknowledged", len(record)),
            ("  in all tables when the writers stopped", applied),
            ("seconds from then until caught up", round(caught_up)),
            ("forked workers that wrote", self._record.processes - len(_WRITERS)),
            ("faults", self._faults.done.total()),
            *_indented(dict(sorted(self._faults.done.items()))),
            ("JVMs seen killed", jvms["killed"]),
            ("JVMs seen frozen", jvms["frozen"]),
            ("connections silenced", self._proxy.silenced),
            ("  seconds of the longest wait on one", round(waited)),
            ("records truncated from all replicas at once", self._faults.records_truncated),
            ("stray records sent", self._strays.count),
            ("records of the relay in the topic", len(self._published())),
            ("processes that ended by themselves", len(deaths)),
            ("comparisons at the cursors during the faults", checker.comparisons.total()),
            *_indented(checker.comparisons),
            ("  that waited for an append in doubt", checker.deferred),
            ("differences in those comparisons", checker.differences),
            ("differences at the end", sum(found.values())),
            *_indented(found),
        ]
        for name, figure in figures:
            print(f"{name:<48}{figure:>8}")
        troubles = {
            "The writers' record differs.": checker.differences or any(found.values()),
            "A table was never compared during the faults.": not all(checker.comparisons.values()),
            "No JVM was killed, or none was frozen.": not (jvms["killed"] and jvms["frozen"]),
            "No forked worker wrote.": self._record.processes <= len(_WRITERS),
            "A wait on a silent connection had no deadline.": waited > _LONGEST_SILENT_WAIT_SECONDS,
        }
        failures = [*deaths, *(text for text, happened in troubles.items() if happened)]
        print("\n".join(f"FAILED: {each}" for each in failures) or "Passed.")
        return not failures

    def _deaths(self) -> list[str]:
        return [death for each in (*self._processes, *self._writers) for death in each.deaths]

    def _watch(self) -> None:
        for each in (*self._processes, *self._writers):
            each.watch()

    def _await_recovery(self) -> None:
        heads, deadline = differences.heads(self._store), time.monotonic() + _RECOVERY_SECONDS
        while not self._checker.is_past(heads):
            if time.monotonic() > deadline:
                raise SystemExit(
                    f"FAILED: {_RECOVERY_SECONDS} s later, a table is not past {heads}."
                )
            time.sleep(1)
            self._watch()

    def _applied(self) -> int:
        self._watch()
        time.sleep(0.5)  # counting rows more often would starve what is being counted
        return min(map(differences.applied, self._models.values()))

    def _published(self) -> list[topics.Message]:
        return [m for m in topics.read(self._bootstrap, LOG) if not self._strays.has_sent(m)]

    def _differences(self) -> dict[str, int]:
        record = self._record.payments
        found = {
            "store": differences.in_store(self._store, record),
            "topic": differences.in_topic(self._published(), record),
        }
        for name, url in self._models.items():
            for table in differences.COLUMNS:
                rows = differences.rows_of(table, url)
                found[f"{name}: {table}"] = differences.in_table(table, rows, record)
        self._watch()
        return found


def _indented(figures: dict[str, int]) -> list[tuple[str, int]]:
    return [(f"  {name}", figure) for name, figure in figures.items()]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.soak")
    parser.add_argument("--seconds", type=float, default=600, help="the least time for faults")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="orders them")
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X", level=logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logs = Path(tempfile.mkdtemp(prefix="gapless-soak-"))
    _log.info("Seed %d. Logs and the writers' record stay in %s.", options.seed, logs)
    with ExitStack() as resources:
        return 0 if Soak(resources, options.seed, logs).run(options.seconds) else 1


if __name__ == "__main__":
    sys.exit(main())
