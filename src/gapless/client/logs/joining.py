"""Appends inside a user's transaction.

They are gathered, and written once as the outermost `with` block ends: logs in the order of their
names, partitions in the order of their numbers, as every writer locks them. A transaction may do
so only once, since a second write could lock out of that order.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Any, Self, Unpack

from gapless.client.logs import metrics
from gapless.client.logs.drafting import AppendOptions, Name, draft
from gapless.core.database import Database
from gapless.core.events import Append, Receipt
from gapless.core.forks import PerProcess, postponed, this_process
from gapless.errors import GaplessError, InvalidInput
from gapless.schema.catalog import Catalog
from gapless.schema.event import Event
from gapless.store import SqlStore

if TYPE_CHECKING:
    from gapless.client.logs.rollbacks import Rollbacks

_blocks: PerProcess[dict[int, list["Joined"]]] = PerProcess(dict)
"""The outermost open block and those inside it, by the `id` of the user's connection."""
_entered: ContextVar[tuple["Joined", ...]] = ContextVar("joined", default=())
"""The blocks that this thread or task has entered. Some may have ended."""
_calls = count()
"""It orders the appends of nested blocks."""


def is_inside_block() -> bool:
    return any(block._is_open and block._owner == this_process() for block in _entered.get())


class Joined:
    """A block of appends. Use `with`, or `async with` for an async connection or session."""

    receipts: list[Receipt]
    """One receipt per append that was not rolled back. They are set when the outermost block
    ends, and valid after the commit."""

    def __init__(self, catalog: Catalog, connection: Any) -> None:
        self._catalog, self._connection = catalog, connection
        self._appends: dict[int, tuple[int, Append]] = {}
        """Each with the number of its call, by the mark that it has left in the transaction."""
        self._rollbacks: Rollbacks
        self._is_open, self._owner = False, this_process()
        self.receipts = []

    def append(
        self,
        stream: Name,
        events: Event | Iterable[Event],
        *,
        expected_version: int | None = None,
        **options: Unpack[AppendOptions],
    ) -> None:
        """Buffers an append. Any `VersionConflict` is raised when the block ends."""
        if not self._is_open:
            raise InvalidInput("This append would never be written. Call it inside `with`.")
        if this_process() != self._owner:
            raise InvalidInput(
                "This transaction belongs to the process that forked this one. Open a connection "
                "here, and join that."
            )
        append = draft(self._catalog, stream, events, expected_version, options)
        self._appends[self._rollbacks.mark()] = (next(_calls), append)

    def __enter__(self) -> Self:
        with postponed:
            from gapless.client.logs.rollbacks import watching

        outer = _blocks.get().get(id(self._connection))
        self._rollbacks = outer[0]._rollbacks if outer else watching(self._connection)
        self._is_open, self._owner = True, this_process()
        _blocks.get().setdefault(id(self._connection), []).append(self)
        _entered.set((*(block for block in _entered.get() if block._is_open), self))
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        from gapless.core.database.borrowed import borrow, driver_connection

        if blocks := self._leave(failure):
            _write(borrow(driver_connection(self._connection)), blocks)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, failure: object, *_: object) -> None:
        from gapless.core.database.borrowed import borrow, driver_connection

        if not (blocks := self._leave(failure)):
            return
        connection = self._connection
        if hasattr(connection, "run_sync"):
            connection = await connection.run_sync(driver_connection)
        database = borrow(connection, asyncio.get_running_loop())
        writing = asyncio.ensure_future(asyncio.to_thread(_write, database, blocks))
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            # The thread must be done with the connection before its owner rolls back.
            with suppress(GaplessError):
                await writing
            raise

    def _leave(self, failure: object) -> list["Joined"]:
        """Closes this block, and returns the blocks whose appends must be written now."""
        self._is_open = False
        if failure:
            self._appends.clear()
        if this_process() != self._owner or _blocks.get()[id(self._connection)][0] is not self:
            return []
        blocks = _blocks.get().pop(id(self._connection))
        self._rollbacks.close()
        standing = set() if failure else self._rollbacks.standing()
        for block in blocks:
            block._appends = {m: each for m, each in block._appends.items() if m in standing}
        return [block for block in blocks if block._appends]


def _write(database: Database, blocks: list[Joined]) -> None:
    if not database.columns("_gapless_logs"):
        raise InvalidInput(
            f"{database} does not hold the event store, and a transaction cannot span two "
            "databases. Connect to the one at [store] url in gapless.toml."
        )
    # A user who catches an error keeps a usable transaction, and none of our locks.
    with database.savepoint():
        if not database.claim_transaction():
            raise InvalidInput(
                "This transaction has written its appends already, and a second write could "
                "deadlock. Put all in one `joining` block, or nest the blocks."
            )
        store = SqlStore(database)
        written: dict[int, Receipt] = {}
        for log in sorted({block._catalog.log for block in blocks}):
            own = (each for b in blocks if b._catalog.log == log for each in b._appends.values())
            calls, appends = zip(*sorted(own), strict=True)
            with metrics.measuring(log, len(appends)):
                written.update(zip(calls, store.write(store.log(log), appends), strict=True))
    for block in blocks:
        block.receipts = [written[call] for call, _ in block._appends.values()]
