"""Programs that fork, as `python forking.py SCENARIO` in a project's folder.

Children leave as a server's workers do: by a normal exit, with `atexit` and destructors.
"""

import faulthandler
import os
import signal
import sqlite3
import sys
import threading
import time
from contextlib import suppress

import psutil
import psycopg

import gapless
from gapless.core import forks
from gapless.core.lease import Lease, holders
from gapless.errors import Behind, GaplessError, InvalidInput

project = gapless.open()
LOG = sys.argv[2]
log = project.log(LOG)
Paid = sys.modules["events"].Paid


def fork(work, *arguments):
    if pid := os.fork():
        return pid
    faulthandler.register(signal.SIGALRM, chain=True)  # a child that hangs says where
    signal.alarm(100)
    work(*arguments)
    sys.exit(0)


def join(*children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)


def amounts(stream):
    return [each.event.amount for each in log.read(stream)]


def workers():
    """Threads of the parent append all the while, so each fork finds their locks taken."""
    stop, acknowledged = threading.Event(), []

    def keep_appending():
        while not stop.is_set():
            acknowledged.append(log.append("parent", Paid(amount=1)))

    def serve(customer):
        for number in range(10):
            log.append(f"customer {customer}", Paid(amount=customer))
            assert amounts(f"customer {customer}") == [customer] * (number + 1)
        receipt = log.append("parent", Paid(amount=0))
        assert project.query("SELECT $1 AS n", [customer]) == [{"n": customer}]
        with suppress(Behind):
            raise AssertionError(project.wait_for(receipt, "unmade", timeout=0))
        assert holders(project.store.notes, LOG) and lease.share(1) in ([], [0])
        lease.resign()
        if customer % 2:
            project.close()

    assert project.models.names() == []
    lease = Lease(project.store.notes, LOG)
    lease.share(1)
    threads = [threading.Thread(target=keep_appending, daemon=True) for _ in range(2)]
    for thread in threads:
        thread.start()
    children = []
    for customer in range(3):
        while len(acknowledged) <= customer:
            time.sleep(0.01)
        children.append(fork(serve, customer))
    stop.set()
    join(*children)
    for thread in threads:
        thread.join()
    assert sorted(amounts("parent")) == [0] * 3 + [1] * len(acknowledged)
    assert [amounts(f"customer {n}") for n in range(3)] == [[n] * 10 for n in range(3)]
    assert [holder.split()[1] for holder in holders(project.store.notes, LOG)] == [str(os.getpid())]


def parent_closes_first():
    """SQLite's last connection deletes the WAL, unless it sees the child's lock."""
    (to_parent, from_child), (to_child, from_parent) = os.pipe()[::-1], os.pipe()[::-1]

    def outlive():
        log.append("s", Paid(amount=2))
        os.write(to_parent, b".")
        os.read(from_parent, 1)
        log.append("s", Paid(amount=3))
        os._exit(0)

    log.append("s", Paid(amount=1))
    child = fork(outlive)
    os.read(from_child, 1)
    log.read("s")
    project.close()
    os.write(to_child, b".")
    join(child)
    assert [each.event.amount for each in project.log(LOG).read("s")] == [1, 2, 3]


def read_or_be_refused():
    if project.store_url.startswith("postgresql"):
        assert amounts("s") == []
        return
    with suppress(GaplessError):
        raise AssertionError(amounts("s"))


def in_a_transaction():
    """One child leaves the block by an exception, and one by its end."""
    notes = project.store.notes
    for commit in (False, True):
        with project.store.database.transaction(commit=commit):
            notes.put("test", "first", "")
            join(fork(read_or_be_refused))
            if child := os.fork():
                join(child)
                notes.put("test", "second", "")
        if not child:
            sys.exit(0)
        assert list(notes.all("test")) == ["first", "second"] * commit


def in_a_joined_transaction():
    url = project.store_url
    is_sqlite = url.startswith("sqlite")
    connection = sqlite3.connect(url[10:]) if is_sqlite else psycopg.connect(url)
    connection.execute("SELECT * FROM _gapless_logs").fetchall()
    with log.joining(connection) as tx:
        tx.append("s", Paid(amount=1))
        if child := os.fork():
            join(child)
        else:
            read_or_be_refused()
            with suppress(InvalidInput):
                raise AssertionError(tx.append("s", Paid(amount=2)))
    if not child:
        os._exit(0)
    connection.commit()
    assert amounts("s") == [1]


def while_a_thread_is_stuck():
    """It holds the project's lock, a file's lock and the pool's only connection."""
    from gapless.core import locks

    forks.PATIENCE_SECONDS = 0.1
    stuck, free, file = threading.Event(), threading.Event(), project.root / "a.lock"

    def stick():
        with locks.holding(file), project.store.database.snapshot():
            stuck.set()
            free.wait()

    def go_on():
        log.append("s", Paid(amount=1))
        assert project.models.names() == []
        os.write(to_parent, b".")
        with locks.holding(file):
            pass

    from_child, to_parent = os.pipe()
    threading.Thread(target=project._once, args=("models", stick), daemon=True).start()
    stuck.wait()
    child = fork(go_on)
    os.close(to_parent)
    os.read(from_child, 1)
    free.set()
    join(child)
    assert amounts("s") == [1]


def with_spark():
    from gapless.tables.spark import session

    def on_a_thread():
        assert spark.range(3).count() == 3
        used.set()
        forked.wait()
        counts.append(spark.range(4).count())

    def count():
        assert not session.has_died()
        assert [spark.range(5).count(), project.spark().range(6).count()] == [5, 6]

    spark, used, forked, counts = project.spark(), threading.Event(), threading.Event(), []
    (thread := threading.Thread(target=on_a_thread, daemon=True)).start()
    used.wait()
    join(fork(count), fork(project.close))
    # Py4J would hide a connection that a child has shut down by making another.
    states = [each.status for each in psutil.Process().net_connections() if each.raddr]
    assert set(states) == {"ESTABLISHED"} and len(states) > 1
    forked.set()
    thread.join()
    assert [*counts, spark.range(7).count()] == [4, 7]


def with_the_local_stack():
    from gapless.kafka.local import stack

    def use():
        assert project.kafka == kafka
        project.close()

    kafka, (waiting, release) = project.kafka, os.pipe()
    join(fork(use), fork(project.close), fork(int))
    assert stack.address(project.state_directory) == kafka["bootstrap.servers"]
    idle = fork(os.read, waiting, 1)
    project.close()
    stopped = stack.address(project.state_directory) is None
    os.write(release, b".")
    join(idle)
    assert stopped


globals()[sys.argv[1]]()
print("done")
