"""Requests to a Cassandra cluster, with the driver's errors turned into ours."""

import ssl
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import cassandra
from cassandra import ConsistencyLevel, protocol
from cassandra.cluster import NoHostAvailable
from cassandra.connection import ConnectionBusy, ConnectionException

from gapless.core.backoff import Backoff
from gapless.core.forks import PerProcess
from gapless.errors import GaplessError, InvalidInput, Unavailable, did_you_mean
from gapless.store.cassandra.address import CassandraAddress
from gapless.store.cassandra.driver import Balancing, cluster

Row: TypeAlias = tuple[Any, ...]
Request: TypeAlias = tuple[str, Sequence[object]]
"""CQL, where `{keyspace}` stands for the URL's, and its parameters."""

_IN_FLIGHT = 32
_KEYS_PER_REQUEST = 250
_AGAIN = Backoff(first=0.02, longest=1)
_TRANSIENT = (
    *(cassandra.Timeout, cassandra.Unavailable, cassandra.OperationTimedOut, NoHostAvailable),
    *(cassandra.CoordinationFailure, cassandra.UnresolvableContactPoints, OSError),
    *(protocol.OverloadedErrorMessage, protocol.IsBootstrappingErrorMessage, protocol.ServerError),
    *(ConnectionBusy, ConnectionException),
)
_WRONG_SETTINGS = (cassandra.AuthenticationFailed, cassandra.Unauthorized, ssl.SSLError)


class CassandraSession:
    """A thread-safe session. A forked child opens connections of its own.

    A request that gets no answer is sent again, to another node, until the URL's timeout, so each
    must be idempotent. A repeated compare-and-set may fail against its own first attempt.
    """

    def __init__(self, address: CassandraAddress, foreign: bool = False) -> None:
        """For a `foreign` table, CQL is sent as it is, and only the nearest datacenter is asked."""
        self.address, self._foreign = address, foreign
        self._link = PerProcess(partial(_Link, address, foreign))
        self._link.get()

    def close(self) -> None:
        if link := self._link.peek():
            link.cluster.shutdown()

    @property
    def datacenter(self) -> str:
        return self._link.get().datacenter

    @property
    def nodes(self) -> list[Any]:
        return list(self._cluster.metadata.all_hosts())

    def rows(self, cql: str, *parameters: object, serial: bool = False) -> list[Row]:
        """Runs a request. A `serial` read first completes any compare-and-set in progress."""
        level = ConsistencyLevel.SERIAL if serial else None
        return list(self._answer((cql, parameters), level).current_rows)

    def each(self, requests: Iterable[Request]) -> list[list[Row]]:
        """The rows of each request. They run concurrently, in no particular order."""
        answers: list[list[Row]] = []
        pending: deque[tuple[Request, Any]] = deque()
        for request in requests:
            pending.append((request, self._try_sending(request)))
            if len(pending) == _IN_FLIGHT:
                answers.append(self._awaited(*pending.popleft()))
        return answers + [self._awaited(*each) for each in pending]

    def among(self, cql: str, *parameters: object, keys: Sequence[object]) -> list[Row]:
        """The rows for any number of keys, of a query whose last parameter is `IN ?`."""
        return [row for rows in self.each(spread(cql, *parameters, keys=keys)) for row in rows]

    def pages(self, cql: str, *parameters: object, size: int) -> Iterator[list[Row]]:
        state = None
        while True:
            answer = self._answer((cql, parameters), size=size, state=state)
            yield answer.current_rows
            if not (state := answer.paging_state):
                return

    def types(self, cql: str) -> list[Any]:
        """The driver's class for each column of a query."""
        return [of for *_, of in self._retrying(lambda _: self._prepare(cql)).result_metadata]

    def ask_node(self, node: Any, cql: str) -> list[Row]:
        with _translating(self.address):
            return list(self._session.execute(cql, host=node))

    def define(self, cql: str) -> None:
        """Change the schema, and wait until all nodes that are up agree on it."""
        with _translating(self.address):
            self._session.execute(self._named(cql))
            agreed = self._cluster.control_connection.wait_for_schema_agreement()
        if not agreed:
            raise Unavailable(f"{self.address}: its nodes disagree on the schema. Try again.")

    def _awaited(self, request: Request, future: Any) -> list[Row]:
        with _translating(self.address), suppress(*_TRANSIENT), self._noting_silence():
            if future:
                return list(future.result().current_rows)
        return list(self._answer(request).current_rows)

    def _try_sending(self, request: Request) -> Any:
        with _translating(self.address), suppress(*_TRANSIENT), self._noting_silence():
            return self._send(request, self._patience(0))
        return None

    def _answer(self, request: Request, level: int | None = None, **paging: Any) -> Any:
        return self._retrying(lambda wait: self._send(request, wait, level, **paging).result())

    def _retrying(self, attempt: Callable[[float], Any]) -> Any:
        """`attempt` gets the seconds for which it may wait."""
        deadline, failures = time.monotonic() + self.address.timeout, 0
        with _translating(self.address):
            while True:
                try:
                    with self._noting_silence():
                        return attempt(self._patience(failures))
                except _TRANSIENT:
                    if time.monotonic() > deadline or self._cluster.is_shutdown:
                        raise
                time.sleep(_AGAIN.delay(failures := failures + 1))

    def _patience(self, failures: int) -> float:
        """It doubles, since the request may be slow on every node."""
        if not self._link.get().nearest.has_choice:
            return self.address.timeout
        return min(self.address.timeout, self.address.patience * (1 << min(failures, 3)))

    @contextmanager
    def _noting_silence(self) -> Iterator[None]:
        try:
            yield
        except cassandra.OperationTimedOut as error:
            self._link.get().nearest.avoid(error.last_host)
            raise

    def _send(
        self,
        request: Request,
        wait: float,
        level: int | None = None,
        size: int | None = None,
        state: Any = None,
    ) -> Any:
        cql, parameters = request
        statement = self._prepare(cql).bind(parameters)
        statement.consistency_level, statement.fetch_size = level, size
        return self._session.execute_async(statement, timeout=wait, paging_state=state)

    def _prepare(self, cql: str) -> Any:
        prepared = self._link.get().prepared
        if cql not in prepared:
            prepared[cql] = self._session.prepare(self._named(cql))
        return prepared[cql]

    def _named(self, cql: str) -> str:
        return cql if self._foreign else cql.replace("{keyspace}", f'"{self.address.keyspace}"', 1)

    @property
    def _cluster(self) -> Any:
        return self._link.get().cluster

    @property
    def _session(self) -> Any:
        return self._link.get().session


class _Link:
    """One process's connections."""

    def __init__(self, address: CassandraAddress, foreign: bool) -> None:
        consistency = ConsistencyLevel.LOCAL_QUORUM if foreign else ConsistencyLevel.QUORUM
        self.prepared: dict[str, Any] = {}
        self.nearest = Balancing(address)
        with _translating(address):
            self.cluster = cluster(address, self.nearest, consistency)
            try:
                self.session = self.cluster.connect()
            except BaseException:
                self.cluster.shutdown()
                self._check_datacenter(address)
                raise
        self.session.default_fetch_size = None
        if self.nearest.has_choice:
            self.session._default_timeout = address.patience  # which only `prepare` uses

    @property
    def datacenter(self) -> str:
        return str(self.nearest.local_dc)

    def _check_datacenter(self, address: CassandraAddress) -> None:
        known = {node.datacenter for node in self.cluster.metadata.all_hosts() if node.datacenter}
        if known and self.datacenter not in known:
            advice = did_you_mean(self.datacenter, known)
            raise InvalidInput(f"{address} has no datacenter {self.datacenter!r}. {advice}")


@contextmanager
def _translating(address: CassandraAddress) -> Iterator[None]:
    try:
        yield
    except (*_TRANSIENT, *_WRONG_SETTINGS, cassandra.DriverException) as error:
        raise _translate(address, error) from None
    except protocol.ErrorMessage as error:
        raise GaplessError(f"{address}: {error.message}.") from None


def spread(cql: str, *parameters: object, keys: Sequence[object]) -> Iterator[Request]:
    """One request for each batch of keys, which is its last parameter."""
    for start in range(0, len(keys), _KEYS_PER_REQUEST):
        yield cql, (*parameters, keys[start : start + _KEYS_PER_REQUEST])


def _translate(address: CassandraAddress, error: Exception) -> GaplessError:
    if isinstance(error, NoHostAvailable) and error.errors:
        error = next(iter(error.errors.values()))
    text = (str(error) or type(error).__name__).partition("\n")[0].rstrip(".")
    if isinstance(error, _WRONG_SETTINGS) or "CERTIFICATE_VERIFY_FAILED" in text:
        return InvalidInput(f"{address}: {text}. Check its URL in gapless.toml.")
    if isinstance(error, (*_TRANSIENT, str)):
        return Unavailable(
            f"{address} cannot be used now: {text}. Check that most of its nodes are running."
        )
    return GaplessError(f"{address}: {text}.")
