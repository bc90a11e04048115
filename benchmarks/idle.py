"""The processor time of a `gapless run` with nothing to do, with its JVM and its workers.

python -m benchmarks.idle
"""

import time
from uuid import uuid4

from benchmarks.commands import command, cpu, say
from benchmarks.stage import LOG, Stage, as_append, payment, stage
from gapless.ops.drills.kit.stage import wait_for

_SECONDS = 20


def share_of_a_core(servers: Stage, count: int) -> float:
    tables = {f"table_{n}": f"SELECT n, amount + {n} AS more FROM {LOG}" for n in range(count)}
    with servers.project(servers.postgres.new_database(), uuid4().hex, **tables) as project:
        project.store.append(LOG, [as_append(payment(n, 100)) for n in range(100)])

        def events() -> int:
            return sum(each.events for each in project.models.find_all(list(tables)).values())

        with command(project, "run") as process:
            for done in range(1, count + 1):
                wait_for("the tables", lambda least=100 * done: events() >= least)
            time.sleep(_SECONDS)
            before = cpu(process)
            time.sleep(_SECONDS)
            return (cpu(process) - before) / _SECONDS


if __name__ == "__main__":
    with stage(0, 1) as servers:
        for count in (1, 50):
            say(f"{count} idle: {share_of_a_core(servers, count):.1%} of a core")
