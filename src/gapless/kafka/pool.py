"""The admin clients and readers of one topic, which all its users in a process take turns with.

A client costs three to five threads, and three file descriptors or more for each broker. Pools are
by topic, so that a topic whose leader is away keeps no other waiting.
"""

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from confluent_kafka import KafkaError, KafkaException

from gapless.core.forks import PerProcess
from gapless.kafka import ownership
from gapless.kafka.ownership import Client

MOST = 4
"""Of one kind, for one topic."""
_CROWD = 48
"""While the process has this many clients, a pool makes do with one of each kind."""


class Loan:
    """One thread's turn with a client."""

    def __init__(self, kind: Hashable, turn: threading.Condition) -> None:
        self.kind, self.turn, self.thread = kind, turn, threading.get_ident()
        self.client: Any = None
        self.is_stale = False


class ClientPool:
    def __init__(self, kafka: Mapping[str, Any]) -> None:
        self._kafka = dict(kafka)  # the pool's key holds the ids of these values
        self._lock = threading.RLock()  # the collector may close a generator that holds a lease
        self._idle: dict[Hashable, list[Client]] = {}
        self._leases: list[Loan] = []
        self._waiting: dict[Hashable, list[Loan]] = {}
        self._answered_at = 0.0
        self._shape: object = None

    def borrow(self, kind: Hashable, make: Callable[[], Client], timeout: float) -> Loan:
        """First come, first served. It gives up once nobody has had an answer for `timeout`."""
        lease, began = Loan(kind, threading.Condition(self._lock)), time.monotonic()
        with self._lock:
            self._waiting.setdefault(kind, []).append(lease)
            try:
                while not self._may_have(lease):
                    if (left := max(began, self._answered_at) + timeout - time.monotonic()) <= 0:
                        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                    lease.turn.wait(left)
            finally:
                self._waiting[kind].remove(lease)
                self._call_next(kind)
            self._leases.append(lease)
            if self._idle.get(kind):
                lease.client = self._idle[kind].pop()
                return lease
        try:
            lease.client = make()
        except BaseException:
            self.give_back(lease, is_sound=False)
            raise
        return lease

    def give_back(self, lease: Loan, *, is_sound: bool) -> None:
        """A client that is not sound is closed, with any request that it still has."""
        with self._lock:
            if is_sound:
                self._answered_at = time.monotonic()
            if is_sound and not lease.is_stale:
                self._idle.setdefault(lease.kind, []).append(lease.client)
                return self._end(lease)
        try:
            if lease.client:
                lease.client.close()
        finally:
            with self._lock:
                self._end(lease)

    def clear(self) -> None:
        """Close the idle clients, and the others when they are given back."""
        with self._lock:
            idle, self._idle = self._idle, {}
            for lease in self._leases:
                lease.is_stale = True
        for clients in idle.values():
            for client in clients:
                client.close()

    def has_changed(self, shape: object) -> bool:
        """Whether the topic differs from what the clients may have learnt of it."""
        with self._lock:
            known, self._shape = self._shape, shape
        return known not in (None, shape)

    def _may_have(self, new: Loan) -> bool:
        threads = [lease.thread for lease in self._leases if lease.kind == new.kind]
        if new.thread in threads:  # which would wait for itself
            return True
        has_room = len(threads) < (MOST if ownership.count() < _CROWD else 1)
        return self._waiting[new.kind][0] is new and (has_room or bool(self._idle.get(new.kind)))

    def _call_next(self, kind: Hashable) -> None:
        for lease in self._waiting[kind][:1]:
            lease.turn.notify()

    def _end(self, lease: Loan) -> None:
        self._leases.remove(lease)
        self._call_next(lease.kind)


_pools: PerProcess[tuple[threading.Lock, WeakValueDictionary[Hashable, ClientPool]]] = PerProcess(
    lambda: (threading.Lock(), WeakValueDictionary())
)


def shared(kafka: Mapping[str, Any], topic: str) -> ClientPool:
    """The pool of all who use this topic with these properties."""
    settings = frozenset((k, v if isinstance(v, str) else id(v)) for k, v in kafka.items())
    lock, pools = _pools.get()
    with lock:
        return pools.setdefault((topic, settings), ClientPool(kafka))
