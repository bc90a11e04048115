"""Appends that commit with the user's own transaction."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from threading import Barrier

import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import gapless
from gapless.core.events import partition_of
from gapless.errors import InvalidInput
from tests.client.logs.shop import BANK, classes
from tests.client.logs.test_commands import Account, evolve
from tests.servers import eventually


@pytest.fixture
def project(make, postgres):
    return make(BANK, f'store.url = "{postgres.new_database()}"')


def for_sqlalchemy(url):
    return url.replace("postgresql:", "postgresql+psycopg:")


@pytest.mark.parametrize("commits", [True, False])
def test_events_and_rows_of_a_session_commit_or_roll_back_together(make, new_database, commits):
    project = make(BANK, f'store.url = "{new_database()}"')
    log, paid = project.log("bank"), classes(project).Paid
    project.store.database.execute("CREATE TABLE own (n INTEGER)")
    engine = sqlalchemy.create_engine(for_sqlalchemy(project.store_url))
    with Session(engine) as session:
        with log.joining(session) as tx:
            tx.append("a", paid(amount=1), expected_version=0)
            tx.append("a", paid(amount=2), expected_version=1)
        session.execute(sqlalchemy.text("INSERT INTO own VALUES (1)"))
        assert log.read("a") == []
        session.commit() if commits else session.rollback()
    engine.dispose()
    assert [receipt.version for receipt in tx.receipts] == [1, 2]
    assert [each.event.amount for each in log.read("a")] == [1, 2] * commits
    assert project.store.database.rows("SELECT n FROM own") == [(1,)] * commits
    assert log.append("a", paid(amount=3)).position == 1 + 2 * commits


def test_transactions_that_append_in_opposite_orders_do_not_deadlock(project):
    bank, mail, events, barrier = (
        project.log("bank"),
        project.log("mail"),
        classes(project),
        Barrier(2),
    )
    other = next(s for s in "bcdefgh" if partition_of(s, 4) != partition_of("a", 4))
    targets = [(bank, "a", events.Paid(amount=1)), (bank, other, events.Paid(amount=1))]
    targets.append((mail, "a", events.Mailed()))

    def write(order):
        with psycopg.connect(project.store_url, row_factory=dict_row) as connection:
            for _ in range(20):
                with connection.transaction(), order[0][0].joining(connection):
                    for log, stream, event in order:
                        with log.joining(connection) as tx:
                            tx.append(stream, event)
                        barrier.wait(120)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, [targets, targets[::-1]]))
    assert [len(log.read(stream)) for log, stream, _ in targets] == [40, 40, 40]


def test_an_open_block_holds_no_partition_and_a_conflict_spares_the_transaction(project):
    log, paid = project.log("bank"), classes(project).Paid
    with psycopg.connect(project.store_url) as connection:
        with pytest.raises(gapless.VersionConflict), log.joining(connection) as tx:
            tx.append("b", paid(amount=1))
            tx.append("a", paid(amount=1), expected_version=0)
            log.append("a", paid(amount=2))
        log.append("a", paid(amount=3))
        with log.joining(connection) as tx:
            tx.append("a", paid(amount=4), expected_version=2)
        with pytest.raises(InvalidInput, match="already"), log.joining(connection) as tx:
            tx.append("b", paid(amount=5))
    assert [each.event.amount for each in log.read("a") + log.read("b")] == [2, 3, 4]


def test_what_cannot_be_joined_is_refused_by_name(project, postgres):
    log, paid = project.log("bank"), classes(project).Paid
    for connection, words in [
        (psycopg.connect(project.store_url, autocommit=True), "autocommit"),
        (psycopg.connect(postgres.new_database()), "does not hold the event store"),
        (sqlite3.connect(":memory:"), "does not hold the event store"),
    ]:
        with closing(connection), pytest.raises(InvalidInput, match=words):  # noqa: SIM117
            with log.joining(connection) as tx:
                tx.append("a", paid(amount=1))


def test_an_async_transaction_waits_for_a_partition_without_blocking_the_loop(project):
    log, paid = project.log("bank"), classes(project).Paid
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"

    async def with_sqlalchemy():
        engine = create_async_engine(for_sqlalchemy(project.store_url))
        async with AsyncSession(engine) as session, session.begin(), log.joining(session) as tx:
            tx.append("a", paid(amount=2))
        await engine.dispose()

    async def both():
        async with await psycopg.AsyncConnection.connect(project.store_url) as connection:
            async with log.joining(connection) as tx:
                tx.append("a", paid(amount=1))
            second = asyncio.create_task(with_sqlalchemy())
            await asyncio.to_thread(
                eventually, lambda: second.done() or project.store.database.rows(waiting)
            )
        await second

    asyncio.run(both())
    assert [each.event.amount for each in log.read("a")] == [1, 2]


def rolled_back(connection, append, savepoint):
    """Appends 1 to 7. Only 3, 6 and 7 are not rolled back."""
    append(1)
    with savepoint():
        append(2)
    connection.rollback()
    append(3)
    with suppress(ZeroDivisionError), savepoint():
        append(4)
        with savepoint():
            append(5)
        raise ZeroDivisionError
    with savepoint():
        append(6)
    append(7)


@contextmanager
def by_hand(connection):
    connection.execute("SAVEPOINT own")
    try:
        yield
    except ZeroDivisionError:
        connection.execute("ROLLBACK TO own")
        raise
    finally:
        connection.execute("RELEASE own")


@pytest.mark.parametrize("through", ["driver", "session", "connection"])
def test_an_append_that_is_rolled_back_inside_the_block_is_not_stored(make, new_database, through):
    project = make(BANK, f'store.url = "{new_database()}"')
    log, paid = project.log("bank"), classes(project).Paid
    engine = sqlalchemy.create_engine(for_sqlalchemy(project.store_url))
    opened = {"driver": engine.raw_connection, "session": lambda: Session(engine)}
    with closing(opened.get(through, engine.connect)()) as own:
        connection = own.driver_connection if through == "driver" else own
        savepoint = getattr(connection, "begin_nested", lambda: by_hand(connection))
        with log.joining(connection) as tx:
            rolled_back(connection, lambda n: tx.append("a", paid(amount=n)), savepoint)
            with suppress(ZeroDivisionError), savepoint():
                with log.joining(connection) as inner:
                    inner.append("a", paid(amount=8))
                raise ZeroDivisionError
        connection.commit()
        with log.joining(connection) as last:
            last.append("a", paid(amount=9))
            connection.rollback()
        connection.commit()
    engine.dispose()
    assert [each.event.amount for each in log.read("a")] == [3, 6, 7]
    assert [[r.version for r in each.receipts] for each in (tx, inner, last)] == [[1, 2, 3], [], []]


@pytest.mark.parametrize("through", ["driver", "session", "connection"])
def test_the_same_holds_in_an_async_transaction(project, through):
    log, paid = project.log("bank"), classes(project).Paid

    async def write(connection):
        savepoint = getattr(connection, "begin_nested", None) or connection.transaction
        async with log.joining(connection) as tx:
            tx.append("a", paid(amount=1))
            await connection.rollback()
            tx.append("a", paid(amount=2))
            with suppress(ZeroDivisionError):
                async with savepoint():
                    async with savepoint():
                        tx.append("a", paid(amount=3))
                    raise ZeroDivisionError
            async with savepoint():
                tx.append("a", paid(amount=4))
        await connection.commit()

    async def main():
        engine = create_async_engine(for_sqlalchemy(project.store_url))
        if through == "driver":
            opened = await psycopg.AsyncConnection.connect(project.store_url)
        else:
            opened = AsyncSession(engine) if through == "session" else engine.connect()
        async with opened as connection:
            await write(connection)
        await engine.dispose()

    asyncio.run(main())
    assert [each.event.amount for each in log.read("a")] == [2, 4]


def test_a_commit_inside_the_block_loses_no_append(make, new_database, caplog):
    project = make(BANK, f'store.url = "{new_database()}"')
    log, paid = project.log("bank"), classes(project).Paid
    url = for_sqlalchemy(project.store_url)
    with Session(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)) as session:
        with log.joining(session) as tx:
            tx.append("a", paid(amount=1))
            session.commit()
            tx.append("a", paid(amount=2))
        session.commit()
    assert [each.event.amount for each in log.read("a")] == [1, 2]
    assert ("Commit after the block" in caplog.text) == url.startswith("postgresql")


def test_a_command_is_refused_inside_a_block_but_not_beside_it(project):
    log, paid = project.log("bank"), classes(project).Paid

    def command():
        return log.execute("a", lambda state, event: None, lambda _: paid(amount=1))

    with psycopg.connect(project.store_url) as connection, log.joining(connection):
        for call in (command, lambda: asyncio.run(asyncio.to_thread(command))):
            with pytest.raises(InvalidInput, match="commits by itself"):
                call()
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(command).result().version == 1
    assert command().version == 2


def test_appends_of_nested_blocks_are_stored_in_the_order_of_their_calls(project):
    log, paid = project.log("bank"), classes(project).Paid
    with psycopg.connect(project.store_url) as connection, log.joining(connection) as outer:
        outer.append("a", paid(amount=1))
        with log.joining(connection) as inner:
            inner.append("a", paid(amount=2))
        outer.append("a", paid(amount=3))
    assert [each.event.amount for each in log.read("a")] == [1, 2, 3]
    assert [[r.version for r in each.receipts] for each in (outer, inner)] == [[1, 3], [2]]


def test_a_load_inside_a_block_does_not_wait_for_the_blocks_own_lock_on_sqlite(make):
    project = make(BANK)
    log, paid = project.log("bank"), classes(project).Paid
    log.append("b", paid(amount=1))
    engine = sqlalchemy.create_engine(project.store_url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection, log.joining(connection) as tx:
        tx.append("a", paid(amount=2))
        assert log.load("b", evolve, snapshot_after=1) == (Account(1), 1)
    assert log.load("a", evolve) == (Account(2), 1)
