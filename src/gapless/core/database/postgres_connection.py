"""A psycopg connection with our session settings, on which every wait has a deadline."""

import re
import time
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, Self
from uuid import uuid4

import psycopg
from psycopg.abc import PQGen
from psycopg.types.string import TextLoader

from gapless.core import fair_semaphore
from gapless.core.database import silence
from gapless.core.database.base import Row
from gapless.core.database.silence import Activity, Silence

_SESSION = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'"  # a pooler keeps these two for each client
# The timeouts keep a frozen process from holding a lock for good, and others from waiting on it
# unseen. An acknowledged commit must be on disk whatever the server's default is.
GUARDS = """
    SELECT set_config('extra_float_digits', '3', {local}),
        set_config('lock_timeout', '30s', {local}),
        set_config('idle_in_transaction_session_timeout', '20s', {local}),
        CASE WHEN current_setting('synchronous_commit') = 'off'
            THEN set_config('synchronous_commit', 'on', {local}) END
"""
_STARTED = "extract(epoch FROM backend_start)"
_WHO = f"SELECT pid, {_STARTED}::text FROM pg_stat_get_activity(pg_backend_pid())"
_FULL = re.compile("too many (clients|connections)|connection slots|no more connections")


def is_full(error: BaseException) -> bool:
    """Whether PostgreSQL or PgBouncer has refused a connection because it has no free slot."""
    return bool(_FULL.search(str(error)))


class Connection(psycopg.Connection[Row]):
    _options: dict[str, Any]
    _session: str | None = None
    """A condition that finds its session in pg_stat_activity."""
    _timeout: float
    """Seconds for which it may be silent while it has no such condition."""

    @classmethod
    def open(cls, options: dict[str, Any]) -> Self:
        connection = cls._open_bare(options, fair_semaphore.WAIT_SECONDS)
        try:
            connection._configure()
        except BaseException:
            connection.close()
            raise
        return connection

    @cached_property
    def reused_cursor(self) -> psycopg.Cursor[Row]:
        """A shared cursor. It caches a statement's conversions, which cost a third of a call."""
        return self.cursor()

    @property
    def keeps_session(self) -> bool:
        return self.prepare_threshold is not None

    def wait(self, gen: PQGen[Any], *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *arguments, **options)

    @classmethod
    def _open_bare(cls, options: dict[str, Any], timeout: float) -> Self:
        connection = cls.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **options)
        connection._options, connection._timeout = options, timeout
        return connection

    def _configure(self) -> None:
        self.adapters.register_loader("json", TextLoader)
        [(pid, started)] = self.execute(_WHO).fetchall()
        # A pooler makes up a process id. Behind one, the next transaction may run in another
        # session, and this session may serve another program: nothing can be left in it.
        if pid == self.info.backend_pid:
            isolation = "SET default_transaction_isolation = 'read committed'"
            self.execute(f"{_SESSION}; {isolation}; {GUARDS.format(local=False)}")
            self._session = f"pid = {pid}" + f" AND {_STARTED}::text = '{started}'" * bool(started)
        else:
            self.prepare_threshold, token = None, uuid4().hex[:12]
            self.execute(  # the name is one more thing that a pooler keeps for each client
                f"{_SESSION}; SELECT set_config('application_name', "
                f"left(current_setting('application_name'), 50) || ' {token}', false)"
            )
            self._session = f"right(application_name, 12) = '{token}'"

    def _watched(self, gen: PQGen[Any]) -> PQGen[Any]:
        """Detects a dead connection. psycopg resumes this ten times a second, even if silent."""
        quiet: Silence | None = None
        try:
            state = next(gen)
            while True:
                if ready := (yield state):
                    quiet = None
                elif quiet is None:
                    quiet, since = Silence(self._activity), time.monotonic()
                elif self._session is None:
                    if time.monotonic() - since > self._timeout:
                        self.pgconn.finish()
                        raise psycopg.OperationalError(f"no answer in {self._timeout:g} s")
                elif quiet.is_hopeless():
                    self._give_up()
                    raise psycopg.OperationalError(str(quiet))
                state = gen.send(ready)
        except StopIteration as done:
            return done.value

    def _activity(self) -> Activity:
        try:
            other = self._open_other()
        except psycopg.Error as error:
            is_refusal = is_full(error) or "authentication failed" in str(error)
            return Activity.UNKNOWN if is_refusal else Activity.STOPPED
        with closing(other), suppress(psycopg.Error):  # a pooler may have no session to spare
            [(is_working, is_hidden, is_standby)] = other.execute(
                "SELECT bool_or(wait_event_type IS DISTINCT FROM 'Client'), "
                "bool_or(state IS NULL), pg_is_in_recovery() "
                f"FROM pg_stat_activity WHERE {self._session}"
            ).fetchall()
            # A load balancer may have led to another standby, which does not know the session.
            if not is_hidden and not (is_standby and is_working is None):
                return Activity.WORKING if is_working else Activity.STOPPED
        return Activity.UNKNOWN

    def _give_up(self) -> None:
        """Terminates the session: the server may miss the close, and would keep its locks."""
        with suppress(psycopg.Error), closing(self._open_other(connect_timeout=2)) as other:
            other.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                f"WHERE {self._session} AND xact_start IS NOT NULL"
            )
        self.pgconn.finish()

    def _open_other(self, **options: object) -> Self:
        """Opens a second connection to the same server, of the several that a URL may list."""
        server = {"host": self.info.host, "hostaddr": self.info.hostaddr, "port": self.info.port}
        options = self._options | server | {"target_session_attrs": "any"} | options
        return self._open_bare(options, silence.SILENCE_SECONDS)
