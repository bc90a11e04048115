"""The project as an application sees it."""

import os
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from gapless.client.logs.log import Log
from gapless.core.backoff import Backoff
from gapless.core.events import Receipt
from gapless.core.fair_semaphore import FairSemaphore
from gapless.core.forks import PerProcess, postponed
from gapless.errors import Behind, InvalidInput, Rejected, did_you_mean
from gapless.schema import catalog
from gapless.tables import context
from gapless.tables.models.models import Generation
from gapless.tables.models.quarantine import State

if TYPE_CHECKING:
    import pyarrow as pa

R = TypeVar("R")

_POLLING = Backoff(first=0.005, longest=0.05)


class Project(context.ProjectContext):
    def __init__(self, root: str | os.PathLike[str]) -> None:
        super().__init__(root)
        # A query changes its session, so it has a connection of its own, outside the pool.
        self._queries = PerProcess(partial(FairSemaphore, self.settings.models.max_connections))

    def log(self, name: str) -> Log:
        """A log that events.py declares, which is made if it is new, or one that is stored."""
        return self._once(f"log {name}", lambda: self._open_log(name))

    @overload
    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[dict[str, Any]]: ...

    @overload
    def query(self, sql: str, parameters: Sequence[object] = (), *, into: type[R]) -> list[R]: ...

    def query(self, sql: str, parameters: Sequence[object] = (), *, into: Any = None) -> list[Any]:
        """Rows from the read models, as `gapless query` gives them. `$1` is the first parameter.

        They are dicts, or instances of the dataclass or Struct `into`.
        """
        with postponed:
            from gapless.tables.query import read
            from gapless.tables.query.typed_rows import converted

        turn = self._queries.get().turn("The read models' database")
        with turn, read(self.models_url, sql, parameters) as result:
            rows = [dict(zip(result.columns, row, strict=True)) for row in result.rows]
        return rows if into is None else converted(rows, into)

    def query_arrow(self, sql: str, parameters: Sequence[object] = ()) -> "pa.Table":
        """The same rows as `query` gives, as an Arrow table."""
        with postponed:
            from gapless.tables.query import read
            from gapless.tables.query.arrow import as_arrow

        turn = self._queries.get().turn("The read models' database")
        with turn, read(self.models_url, sql, parameters) as result:
            rows = list(result.rows)
        return as_arrow(result.columns, result.kinds, rows)

    def wait_for(
        self,
        receipt: Receipt | Iterable[Receipt],
        projection: str | Iterable[str],
        *,
        timeout: float = 10,
    ) -> None:
        """Return once each read model reflects the appends to its logs, even those it takes no
        row from.

        Raises `Behind`, a `TimeoutError`, after so many seconds in all, and `Rejected` if a
        projection has set one of the appends' events aside.
        """
        receipts = [receipt] if isinstance(receipt, Receipt) else list(receipt)
        names = [projection] if isinstance(projection, str) else list(projection)
        if not names:
            raise InvalidInput("There is no table to wait for. Name at least one.")
        deadline, logs = time.monotonic() + timeout, {each.log for each in receipts}
        for name in names if receipts else ():
            logs -= self._wait_for_one(receipts, name, deadline, timeout)
        for log in logs:
            raise InvalidInput(f"The log {log!r} is not read by {' or '.join(names)}.")

    def _wait_for_one(
        self, receipts: Sequence[Receipt], projection: str, deadline: float, timeout: float
    ) -> set[str]:
        """Returns the receipts' logs that the projection reads."""
        polls = 0
        while True:
            live = self.models.find(projection)
            if not live and not polls:
                with postponed:  # it imports the project's code
                    self._require_defined(projection)
            own = [r for r in receipts if not (live and live.logs) or r.log in live.logs]
            if not own:
                raise InvalidInput(f"{projection} does not read the log {receipts[0].log!r}.")
            behind = (
                r
                for r in own
                if not live or live.cursor(r.log, r.partition).head.position < r.position
            )
            if (receipt := next(behind, None)) is None:
                assert live
                for each in own:
                    self._require_applied(each, live)
                return {each.log for each in own}
            if time.monotonic() >= deadline:
                raise Behind(
                    f"{projection} has not reached event {receipt.partition}:{receipt.position} "
                    f"after {timeout:g} s. {_why_behind(receipt, live)}"
                )
            polls += 1
            time.sleep(_POLLING.delay(polls))

    def _open_log(self, name: str) -> Log:
        events = catalog.reader(self.root, name)
        if events.kinds:
            self.store.create_log(name, self.settings.log(name))
        self.store.log(name)
        return Log(self.store, events)

    def _require_defined(self, name: str) -> None:
        """Refuses an unknown projection if the files show that. A service may not have them."""
        from gapless.tables.projections import definitions

        if (self.root / definitions.FOLDER / f"{name}.sql").is_file():
            return
        names = definitions.load(self.root, self.settings).names
        is_unreadable = any(each.endswith(".py") for each in names)  # it may define any name
        if names and name not in names and not is_unreadable:
            raise InvalidInput(f"There is no projection {name!r}. {did_you_mean(name, names)}")

    def _require_applied(self, receipt: Receipt, live: Generation) -> None:
        own = range(receipt.position - max(receipt.added, 1) + 1, receipt.position + 1)
        for _, state, stream, position in self.models.quarantine(live, receipt.log).summary():
            if stream == receipt.stream and position in own and state is not State.HELD:
                raise Rejected(
                    f"{live.name} has set event {receipt.partition}:{position} aside. See why "
                    f"with `gapless quarantine show {live.name} {receipt.partition}:{position}`."
                )
        for below in self.models.find_all(list(live.follows)).values():
            self._require_applied(receipt, below)


def open(path: str | os.PathLike[str] = ".") -> Project:
    """The project in this folder. It connects to nothing before it must, and starts no JVM."""
    return Project(path)


def _why_behind(receipt: Receipt, live: Generation | None) -> str:
    if live is None:
        return "It has no table yet: check its name, and that `gapless run` is running."
    if live.is_paused:
        return f"It is paused: run `gapless resume {live.name}`."
    if live.dropped_log:
        return f"A log that it read was dropped: run `gapless rebuild {live.name}`."
    hold = live.cursor(receipt.log, receipt.partition).hold
    return hold or live.failure or "Check that `gapless run` is running, or wait longer."
