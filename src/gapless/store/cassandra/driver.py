"""The driver's settings for an address."""

import logging
import os
import ssl
import sys
import time
from typing import Any

from cassandra import ConsistencyLevel, policies
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import (
    EXEC_PROFILE_DEFAULT,
    Cluster,
    ExecutionProfile,
    _clusters_for_shutdown,
)
from cassandra.query import tuple_factory

from gapless.core import tls
from gapless.core.forks import abandon
from gapless.errors import InvalidInput
from gapless.store.cassandra.address import CassandraAddress

_QUICKEST_HEARTBEAT = 2.0


class Balancing(policies.DCAwareRoundRobinPolicy):  # type: ignore[misc]
    """Takes the nearest datacenter's nodes in turn. One that has just been silent comes last."""

    def __init__(self, address: CassandraAddress) -> None:
        super().__init__(address.options.get("datacenter", ""))
        self._seconds = address.timeout
        self._avoided_until: dict[Any, float] = {}

    @property
    def has_choice(self) -> bool:
        return len(self._dc_live_hosts.get(self.local_dc, ())) > 1

    def avoid(self, node: Any) -> None:
        self._avoided_until[node] = time.monotonic() + self._seconds

    def make_query_plan(self, working_keyspace: Any = None, query: Any = None) -> list[Any]:
        nodes, now = super().make_query_plan(working_keyspace, query), time.monotonic()
        return sorted(nodes, key=lambda node: max(now, self._avoided_until.get(node, now)))


def cluster(address: CassandraAddress, balancing: Any, consistency: int) -> Any:
    """The driver's cluster. It loads no schema or token map, as every Spark task connects anew."""
    log = logging.getLogger("cassandra")  # it logs a traceback for each failure that it also raises
    log.setLevel(log.level or logging.CRITICAL)
    profile = ExecutionProfile(
        load_balancing_policy=balancing,
        retry_policy=policies.FallthroughRetryPolicy(),
        consistency_level=consistency,
        serial_consistency_level=ConsistencyLevel.SERIAL,
        request_timeout=address.timeout,
        row_factory=tuple_factory,
    )
    return Cluster(
        list(address.nodes),
        address.nodes[0][1],
        auth_provider=address.user and PlainTextAuthProvider(address.user, address.password),
        ssl_context=_tls(address),
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        reconnection_policy=policies.ExponentialReconnectionPolicy(0.1, 5, max_attempts=None),
        connect_timeout=address.timeout / 3 if len(address.nodes) > 1 else address.timeout,
        control_connection_timeout=address.timeout,
        executor_threads=4,  # reconnecting to a silent node can occupy two
        prepare_on_all_hosts=False,  # which waits for each. A node asks for what it lacks.
        # A silent connection is replaced in time for a request's next sending.
        idle_heartbeat_interval=max(address.timeout / 6, _QUICKEST_HEARTBEAT),
        idle_heartbeat_timeout=max(address.timeout / 3, 2 * _QUICKEST_HEARTBEAT),
        protocol_version=4,
        compression=False,  # chunks are compressed already
        schema_metadata_enabled=False,
        token_metadata_enabled=False,
    )


def _tls(address: CassandraAddress) -> ssl.SSLContext | None:
    if address.sslmode == "disable":
        return None
    options = address.options
    try:
        context = tls.client_context(options.get("sslrootcert"))
        if "sslcert" in options:
            context.load_cert_chain(options["sslcert"], options.get("sslkey"), password="")
    except OSError as error:
        raise InvalidInput(
            f"{address}: a TLS file cannot be used: {error.strerror}. sslrootcert, sslcert and "
            "sslkey must name PEM files, and the key must have no password."
        ) from None
    context.check_hostname = address.sslmode == "verify-full"
    return context


def _leave_the_parents_reactor() -> None:
    """Detaches a forked child's reactor, which the driver would shut down at connect and exit.

    That takes locks whose holders are gone, and changes the epoll set that the parent still uses.
    """
    abandon(_clusters_for_shutdown.copy())
    _clusters_for_shutdown.clear()
    for name in ("cassandra.io.libevreactor", "cassandra.io.asyncorereactor"):
        state = vars(sys.modules[name]) if name in sys.modules else {}
        for key, fresh in {"_global_loop": None, "_dispatcher_map": dict[int, object]()}.items():
            if key in state:
                abandon(state[key])
                state[key] = fresh


os.register_at_fork(after_in_child=_leave_the_parents_reactor)
