"""Records in the log's topic that its relay did not write. Plain clients send them."""

import subprocess
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import gapless
from gapless.core.events import partition_of
from gapless.ops.drills.kit import topics
from gapless.ops.drills.kit.stage import wait_for
from gapless.schema import code
from tests.compatibility import frozen
from tests.soak import differences
from tests.soak.record import LOG
from tests.soak.system import GAPLESS_RUN, make_project

PARTITIONS = 4
_THEIR_TOPIC = "another-project"
_AHEAD = 1000


class Strays:
    def __init__(self, bootstrap: str, store_url: str, folder: Path) -> None:
        """`folder` is for another project, with a store of its own and a log of the same name."""
        self.count = 0
        self._bootstrap, self._store_url, self._sent = bootstrap, store_url, set[tuple]()
        self._theirs = make_project(folder, bootstrap, logs={LOG: {"topic": _THEIR_TOPIC}})
        self._their_heads = dict.fromkeys(range(PARTITIONS), 0)

    def has_sent(self, message: topics.Message) -> bool:
        return (message.partition, message.value, message.headers) in self._sent

    def plain(self) -> None:
        values = ('{"cents":1}', "no JSON", None)
        self._send(_record(p, value, []) for p in range(PARTITIONS) for value in values)

    def false_header(self) -> None:
        self._send(_record(p, '{"cents":2}', [("gapless", "2")]) for p in range(PARTITIONS))

    def copy(self) -> None:
        """Each partition's newest record of ours goes unchanged into the next partition."""

        def newest(partition: int) -> list[dict]:
            records = frozen.read(self._bootstrap, LOG, partition)
            return [each for each in records if _identity(each) not in self._sent][-1:]

        self._await_topic()
        for p in range(PARTITIONS):
            [record] = wait_for("a record of the relay", lambda p=p: newest(p))
            self._send([record | {"partition": (p + 1) % PARTITIONS}])

    def of_another_project(self) -> None:
        """What its own relay has published, at the positions that our log is about to reach."""
        streams = {partition_of(name, PARTITIONS): name for name in map(str, range(100))}
        with gapless.open(self._theirs) as project:
            log, paid = project.log(LOG), code.module(self._theirs, "events").Paid(cents=3)
            for p, ours in differences.heads(self._store_url).items():
                while (lacking := ours + _AHEAD - self._their_heads[p]) > 0:
                    last = log.append(streams[p], [paid] * min(lacking, 500))
                    self._their_heads[p] = last.position
        relay = [*GAPLESS_RUN, "--once", "--only", "relay"]
        with (self._theirs / "relay.log").open("w+") as output:
            done = subprocess.run(relay, cwd=self._theirs, stdout=output, stderr=output)
            output.seek(0)
            assert done.returncode == 0, output.read()
        self._send(
            record | {"topic": LOG}
            for p in range(PARTITIONS)
            for record in deque(frozen.read(self._bootstrap, _THEIR_TOPIC, p), _AHEAD)
        )

    def _send(self, records: Iterable[dict]) -> None:
        records = list(records)
        self._await_topic()
        frozen.produce(self._bootstrap, records)
        self._sent.update(map(_identity, records))
        self.count += len(records)

    def _await_topic(self) -> None:
        wait_for("the topic", lambda: len(topics.replicas(self._bootstrap, LOG)) == PARTITIONS)


def _record(partition: int, value: str | None, headers: list[tuple[str, str]]) -> dict:
    record = {"topic": LOG, "partition": partition, "key": "account-1"}
    return record | {"value": value, "headers": headers}


def _identity(record: dict) -> tuple:
    headers = tuple((name, value.encode("latin-1")) for name, value in record["headers"])
    return record["partition"], record["value"] and record["value"].encode("latin-1"), headers
