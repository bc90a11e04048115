"""The admin clients and readers of one topic, pooled among all its users in a process.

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
"""The most clients of one kind for one topic."""
_CROWD = 48
"""While the process has this many clients, a pool has only one of each kind."""


class Loan:
    """One thread's use of a pooled client."""

    def __init__(self, kind: Hashable, ready: threading.Condition) -> None:
        self.kind, self.ready, self.thread = kind, ready, threading.get_ident()
        self.client: Any = None
        self.is_stale = False


class ClientPool:
    def __init__(self, kafka: Mapping[str, Any]) -> None:
        self._kafka = dict(kafka)  # the pool's key holds the ids of these values
        self._lock = threading.RLock()  # the collector may close a generator that holds a loan
        self._idle: dict[Hashable, list[Client]] = {}
        self._loans: list[Loan] = []
        self._waiting: dict[Hashable, list[Loan]] = {}
        self._answered_at = 0.0
        self._shape: object = None

    def borrow(self, kind: Hashable, make: Callable[[], Client], timeout: float) -> Loan:
        """First come, first served. It times out once no request has succeeded for `timeout`."""
        loan, began = Loan(kind, threading.Condition(self._lock)), time.monotonic()
        with self._lock:
            self._waiting.setdefault(kind, []).append(loan)
            try:
                while not self._may_have(loan):
                    if (left := max(began, self._answered_at) + timeout - time.monotonic()) <= 0:
                        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                    loan.ready.wait(left)
            finally:
                self._waiting[kind].remove(loan)
                self._call_next(kind)
            self._loans.append(loan)
            if self._idle.get(kind):
                loan.client = self._idle[kind].pop()
                return loan
        try:
            loan.client = make()
        except BaseException:
            self.give_back(loan, is_healthy=False)
            raise
        return loan

    def give_back(self, loan: Loan, *, is_healthy: bool) -> None:
        """A client that is not healthy is closed, with any request that it still has."""
        with self._lock:
            if is_healthy:
                self._answered_at = time.monotonic()
            if is_healthy and not loan.is_stale:
                self._idle.setdefault(loan.kind, []).append(loan.client)
                return self._end(loan)
        try:
            if loan.client:
                loan.client.close()
        finally:
            with self._lock:
                self._end(loan)

    def clear(self) -> None:
        """Close the idle clients, and the others when they are given back."""
        with self._lock:
            idle, self._idle = self._idle, {}
            for loan in self._loans:
                loan.is_stale = True
        for clients in idle.values():
            for client in clients:
                client.close()

    def has_changed(self, shape: object) -> bool:
        """Whether the topic differs from the metadata that the clients may have cached."""
        with self._lock:
            known, self._shape = self._shape, shape
        return known not in (None, shape)

    def _may_have(self, new: Loan) -> bool:
        threads = [loan.thread for loan in self._loans if loan.kind == new.kind]
        if new.thread in threads:  # which would wait for itself
            return True
        has_room = len(threads) < (MOST if ownership.count() < _CROWD else 1)
        return self._waiting[new.kind][0] is new and (has_room or bool(self._idle.get(new.kind)))

    def _call_next(self, kind: Hashable) -> None:
        for loan in self._waiting[kind][:1]:
            loan.ready.notify()

    def _end(self, loan: Loan) -> None:
        self._loans.remove(loan)
        self._call_next(loan.kind)


_pools: PerProcess[tuple[threading.Lock, WeakValueDictionary[Hashable, ClientPool]]] = PerProcess(
    lambda: (threading.Lock(), WeakValueDictionary())
)


def shared(kafka: Mapping[str, Any], topic: str) -> ClientPool:
    """The pool that is shared by all who use this topic with these properties."""
    settings = frozenset((k, v if isinstance(v, str) else id(v)) for k, v in kafka.items())
    lock, pools = _pools.get()
    with lock:
        return pools.setdefault((topic, settings), ClientPool(kafka))
