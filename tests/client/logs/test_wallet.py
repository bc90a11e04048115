"""examples/wallet under gunicorn, and the test kit on it. `make lint` checks its types."""

import json
import random
import runpy
import shutil
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from uuid import UUID, uuid4

import psutil
import psycopg
import pytest

import gapless
from gapless.schema import code, review
from gapless.testing.sandbox import Sandbox, new_database, table
from tests.servers import eventually

EXAMPLE = Path(__file__).parents[3] / "examples" / "wallet"
ACCOUNTS = [str(UUID(int=n)) for n in range(6)]
START = 50


@contextmanager
def process(root, *arguments, **options):
    """A Python module that is killed at the end, with its children."""
    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=root, **options) as started:
        try:
            yield started
        finally:
            kill(started)


def kill(started):
    if started.poll() is None:
        for each in [parent := psutil.Process(started.pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        started.wait()


class Wallet:
    """The example on PostgreSQL, behind three forked workers."""

    def __init__(self, folder, url, stack, more=""):
        self.root, self.url, self.broken = shutil.copytree(EXAMPLE, folder / "wallet"), url, []
        settings = f'store.url = "{url}"\nmodels.url = "{url}"\n{more}'
        (self.root / "gapless.toml").write_text(settings)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port, descriptor = listener.getsockname()[1], listener.fileno()
        command = f"gunicorn --preload -w 3 --pythonpath src -b fd://{descriptor}".split()
        command += ["--no-control-socket", "--log-level=critical", "wallet.web:application"]
        self.server = stack.enter_context(process(self.root, *command, pass_fds=[descriptor]))
        for account in ACCOUNTS:
            assert self.post("/accounts", key=account, account=account) == 200
            assert (
                self.post("/top-ups", key=account, account=account, amount=START, card="4242")
                == 200
            )

    def post(self, path, **body):
        """Repeats the request until it has an answer, as a client with an idempotency key does."""

        def attempt():
            assert self.server.poll() is None
            connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
            try:
                connection.request("POST", path, json.dumps(body))
                return (status := connection.getresponse().status) != 503 and status
            except (OSError, HTTPException):
                self.broken.append(body["key"])
            finally:
                connection.close()

        return eventually(attempt)

    def transfers(self, count, seed, fault):
        """Returns the changes that the answers promise. `fault` strikes among the requests."""
        chance = random.Random(seed)
        planned = [(n, *chance.sample(ACCOUNTS, 2), chance.randint(1, 40)) for n in range(count)]

        def send(n, source, target, amount):
            if n % 30 == 15:
                fault()
            body = {"source": source, "target": target, "amount": amount}
            return self.post("/transfers", key=f"{seed}-{n}", **body)

        with ThreadPoolExecutor(8) as pool:
            statuses = list(pool.map(send, *zip(*planned, strict=True)))
        assert set(statuses) == {202, 409}
        changes = Counter()
        for (_, source, target, amount), status in zip(planned, statuses, strict=True):
            changes.update({source: -amount, target: amount} if status == 202 else {})
        return changes

    def kill_workers(self):
        for worker in psutil.Process(self.server.pid).children():
            with suppress(psutil.NoSuchProcess):
                worker.kill()


def balances(changes):
    return {account: Decimal(START + changes[account]) for account in ACCOUNTS}


def test_the_total_is_conserved_through_concurrent_transfers_and_killed_workers(postgres, tmp_path):
    with ExitStack() as stack:
        wallet = Wallet(tmp_path, postgres.new_database(), stack)
        expected = balances(wallet.transfers(150, 1, wallet.kill_workers))
    assert wallet.broken
    with gapless.open(wallet.root) as project:
        stored, _ = project.log("accounts").scan(limit=10_000)
    found = Counter()
    for each in stored:
        sign = {"Credited": 1, "Debited": -1}.get(each.type)
        found[each.stream] += sign * each.event.amount if sign else 0
        assert found[each.stream] >= 0
    assert dict(found) == expected
    assert found.total() == START * len(ACCOUNTS)


@pytest.mark.extended
def test_the_table_conserves_it_too_when_gapless_run_is_killed(postgres, kafka, tmp_path):
    more = f'kafka."bootstrap.servers" = "{kafka}"\nlogs.accounts.topic = "wallet-{uuid4().hex}"'

    def rows():
        with psycopg.connect(wallet.url) as connection, suppress(psycopg.errors.UndefinedTable):
            return dict(connection.execute("SELECT account, balance FROM balances").fetchall())

    with ExitStack() as stack:
        wallet = Wallet(tmp_path, postgres.new_database(), stack, more)
        first = stack.enter_context(process(wallet.root, "gapless", "run"))
        changes = wallet.transfers(90, 1, wallet.kill_workers)
        eventually(lambda: rows() == balances(changes), 240)
        changes.update(wallet.transfers(40, 2, lambda: kill(first)))
        assert wallet.broken and first.returncode == -9 and rows() != balances(changes)
        stack.enter_context(process(wallet.root, "gapless", "run"))
        changes.update(wallet.transfers(90, 3, wallet.kill_workers))
        eventually(lambda: rows() == balances(changes), 240)
        assert sum(rows().values()) == START * len(ACCOUNTS)


def test_its_schemas_are_saved():
    assert review.problems(EXAMPLE, "accounts") == review.unsaved(EXAMPLE, "accounts") == []


def test_the_kit_runs_it_on_postgresql_and_spark_imports_its_package(postgres, spark, tmp_path):
    code.enter(EXAMPLE)
    tests = runpy.run_path(str(EXAMPLE / "tests" / "test_wallet.py"))
    with new_database(postgres.url()) as url, Sandbox(EXAMPLE, tmp_path, None, url) as project:
        tests["test_the_table_counts_old_debits_too"](project, lambda name: table(project, name))
        with psycopg.connect(url) as connection:
            assert connection.execute("SELECT count(*) FROM balances").fetchall() == [(2,)]
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        psycopg.connect(url)


@pytest.mark.extended
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_its_own_tests_pass_as_a_user_runs_them(database, kafka, tmp_path):
    root = shutil.copytree(EXAMPLE, tmp_path / "wallet")
    shared = f"import pytest\n@pytest.fixture\ndef gapless_kafka(): return {kafka!r}"
    (root / "tests" / "conftest.py").write_text(shared)
    with process(root, "pytest", "-q", f"--gapless-database={database}") as tests:
        assert tests.wait() == 0
