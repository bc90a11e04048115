"""The faults, and their seeded order. Each lasts while its context is open."""

import logging
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import psycopg
from confluent_kafka import KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from gapless.kafka.local.cluster import Cluster
from gapless.ops.drills.kit import power, topics
from gapless.ops.drills.kit.postgres import LocalPostgres
from gapless.ops.drills.kit.stage import wait_for
from tests.soak.proxy import Proxy
from tests.soak.record import LOG
from tests.soak.strays import Strays
from tests.soak.system import Process

_log = logging.getLogger(__name__)
_LASTS_SECONDS = (1, 14)  # past the relay's lease and the brokers' sessions, at times
_CALM_SECONDS = (4, 14)
_MAX_TRUNCATED = 500
_FULL_PACE_SECONDS = 300
"""A shorter run has shorter faults, since it too must get through all kinds."""


@dataclass(frozen=True)
class Fault:
    name: str
    target: object
    """Two faults at once have different targets."""
    inflict: Callable[[], AbstractContextManager[None]]
    needs_recovery: bool = False
    """Whether the tables must get past it before the next fault, which could hide a standstill."""


class Faults:
    def __init__(
        self,
        seed: int,
        cluster: Cluster,
        postgres: LocalPostgres,
        proxy: Proxy,
        strays: Strays,
        processes: Sequence[Process],
    ) -> None:
        self.done: Counter[str] = Counter()
        self.records_truncated = 0
        """The records truncated from every replica at once, and so lost to Kafka."""
        self._chance, self._cluster, self._postgres = random.Random(seed), cluster, postgres
        at_once = {
            "stray records: plain": strays.plain,
            "stray records: a header `gapless: 2`": strays.false_header,
            "stray records: ours, in another partition": strays.copy,
            "stray records: another project's": strays.of_another_project,
            "delete the topic": self._delete_topic,
        }
        # Two at once begin in this order, since a fault may wait for what a later one takes away.
        self._kinds = [
            *(
                Fault(name, cluster, partial(_between, act), needs_recovery=True)
                for name, act in at_once.items()
            ),
            *(fault for each in processes for fault in _kill_and_freeze(each.name, each)),
            Fault(
                "silence the connections to PostgreSQL",
                postgres,
                proxy.silence,
                needs_recovery=True,
            ),
            *_kill_and_freeze("PostgreSQL", postgres),
            Fault("kill a broker", cluster, partial(self._kill_brokers, 1, cuts=False)),
            Fault("freeze a broker", cluster, self._freeze_broker),
            Fault("kill a broker and truncate its logs", cluster, partial(self._kill_brokers, 1)),
            Fault(
                "kill all brokers and truncate their logs", cluster, partial(self._kill_brokers, 3)
            ),
        ]

    def rage(
        self, seconds: float, watch: Callable[[], None], await_recovery: Callable[[], None]
    ) -> None:
        """Deals from a shuffled deck for so long, and in any case until every kind has come up."""
        deadline, deck = time.monotonic() + seconds, []
        pace = min(1, seconds / _FULL_PACE_SECONDS)
        while time.monotonic() < deadline or len(self.done) < len(self._kinds):
            deck = deck or self._chance.sample(self._kinds, len(self._kinds))
            hand = [deck.pop()]
            if deck and deck[-1].target is not hand[0].target and self._chance.random() < 0.5:
                hand.append(deck.pop())
            hand.sort(key=self._kinds.index)
            lasts = pace * self._chance.uniform(*_LASTS_SECONDS)
            _log.info("For %.0f s: %s.", lasts, "; ".join(fault.name for fault in hand))
            with ExitStack() as faults:
                for fault in hand:
                    faults.enter_context(fault.inflict())
                    self.done[fault.name] += 1
                _pause(lasts, watch)
            _pause(pace * self._chance.uniform(*_CALM_SECONDS), watch)
            self.check_servers()
            if any(fault.needs_recovery for fault in hand):
                await_recovery()

    def check_servers(self) -> None:
        """Raises if one has ended by itself."""
        self._cluster.check()
        psycopg.connect(self._postgres.url()).close()

    def _delete_topic(self) -> None:
        admin = AdminClient(topics.client(self._cluster.bootstrap))

        def topic_id() -> str | None:
            try:
                return str(admin.describe_topics(TopicCollection([LOG]))[LOG].result().topic_id)
            except KafkaException:
                return None

        before = wait_for("the topic", topic_id)
        admin.delete_topics([LOG])[LOG].result()
        wait_for("the topic to go", lambda: topic_id() != before)

    def _freeze_broker(self) -> AbstractContextManager[None]:
        cluster = self._cluster
        broker = self._chance.choice(cluster.brokers)
        return _between(partial(cluster.freeze, broker), partial(cluster.thaw, broker))

    @contextmanager
    def _kill_brokers(self, count: int, *, cuts: bool = True) -> Iterator[None]:
        cluster = self._cluster
        brokers = self._chance.sample(cluster.brokers, count)
        cluster.check()
        cluster.kill(*brokers)
        if cuts:
            self._cut_logs(brokers)
        yield
        if dead := set(cluster.nodes) - {*brokers, *cluster.running()}:
            raise AssertionError(f"The Kafka nodes {dead} have ended by themselves.")
        cluster.start()

    def _cut_logs(self, brokers: Sequence[int]) -> None:
        """Each replica loses a tail of its own length. A deleted topic's folders have a suffix."""
        folders = [self._cluster.data_directory(broker) for broker in brokers]
        segments = [segment for folder in folders for segment in folder.glob(f"{LOG}-*/*.log")]
        found = {s.parent for s in segments if re.fullmatch(rf"{LOG}-\d+", s.parent.name)}
        for name in sorted({replica.name for replica in found}):
            replicas = sorted(replica for replica in found if replica.name == name)
            longest = max(map(power.end, replicas))
            for replica in replicas:
                power.truncate(
                    replica, power.end(replica) - self._chance.randint(1, _MAX_TRUNCATED)
                )
            if len(brokers) == len(self._cluster.brokers):
                self.records_truncated += longest - max(map(power.end, replicas))


def _pause(seconds: float, watch: Callable[[], None]) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, 0.5))
        watch()


def _kill_and_freeze(name: str, target: Process | LocalPostgres) -> list[Fault]:
    return [
        Fault(f"kill {name}", target, partial(_between, target.kill, target.start)),
        Fault(f"freeze {name}", target, partial(_between, target.freeze, target.thaw)),
    ]


@contextmanager
def _between(begin: Callable[[], None], end: Callable[[], None] = lambda: None) -> Iterator[None]:
    begin()
    yield
    end()
