"""Appends, reads and commands, on each store."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier

import pytest

import gapless
from gapless.errors import IdReused, InvalidInput
from gapless.testing import given
from tests.client.logs.shop import BANK, classes


@dataclass(frozen=True)
class Account:
    balance: int


def evolve(account: Account | None, event) -> Account:
    return Account((account.balance if account else 0) + getattr(event, "amount", 0))


def doubling(account: Account | None, event) -> Account:
    return Account((account.balance if account else 0) + 2 * event.amount)


@pytest.fixture
def project(make, new_database):
    return make(BANK, f'store.url = "{new_database()}"')


def test_a_project_can_be_named_by_a_string(make):
    root = make(BANK, "").root
    with gapless.Project(str(root)) as project:
        assert project.root == root


def test_of_eight_writers_with_one_expected_version_one_wins(project):
    log, paid, barrier = project.log("bank"), classes(project).Paid, Barrier(8)

    def write(amount):
        barrier.wait()
        try:
            return log.append("a", [paid(amount=amount)] * 2, expected_version=0) and amount
        except gapless.VersionConflict as conflict:
            return (conflict.expected, conflict.actual)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(write, range(8)))
    assert results.count((0, 2)) == 7
    [winner] = (each for each in results if each != (0, 2))
    assert [each.event.amount for each in log.read("a")] == [winner, winner]


def test_a_command_with_an_expected_version_is_not_decided_at_another(project):
    log, paid = project.log("bank"), classes(project).Paid
    first = log.execute("a", evolve, lambda _: paid(amount=1), expected_version=0, id="first")

    with pytest.raises(gapless.VersionConflict) as conflict:
        log.execute("a", evolve, pytest.fail, expected_version=0)
    assert (conflict.value.expected, conflict.value.actual) == (0, 1)
    repeat = log.execute("a", evolve, pytest.fail, expected_version=0, id="first")
    assert (repeat.position, repeat.added) == (first.position, 0)


def test_racing_commands_from_asyncio_decide_again_and_never_overdraw(project):
    log, paid = project.log("bank"), classes(project).Paid
    log.append("a", paid(amount=5))

    def withdraw(account):
        return paid(amount=-1) if account.balance else None

    async def race():
        calls = (asyncio.to_thread(log.execute, "a", evolve, withdraw) for _ in range(8))
        return await asyncio.gather(*calls)

    assert sorted(receipt.added for receipt in asyncio.run(race())) == [0] * 3 + [1] * 5
    assert log.load("a", evolve) == (Account(0), 6)


def test_a_command_gives_up_after_its_attempts(project):
    log, paid = project.log("bank"), classes(project).Paid

    def overtaken(_):
        log.append("a", paid(amount=1))
        return paid(amount=100)

    with pytest.raises(gapless.VersionConflict):
        log.execute("a", evolve, overtaken, attempts=3)
    assert log.load("a", evolve) == (Account(3), 3)


def test_a_repeated_command_is_not_decided_again(project):
    log, paid = project.log("bank"), classes(project).Paid
    first = log.execute("a", evolve, lambda _: [paid(amount=1), paid(amount=2)], id="request")
    log.append("a", paid(amount=4))
    again = log.execute("a", evolve, lambda _: pytest.fail("decided"), id="request")
    assert (again.version, again.position, again.added) == (2, first.position, 0)
    with pytest.raises(IdReused):
        log.execute("b", evolve, lambda _: paid(amount=1), id="request")


def test_correlation_follows_a_chain_of_causes(project):
    bank, mail, events = project.log("bank"), project.log("mail"), classes(project)
    bank.append("a", events.Paid(amount=1), correlation_id="web-7", metadata={"user": "ada"})
    [cause] = bank.read("a")
    mail.append("m", events.Mailed(), caused_by=cause)
    [effect] = mail.read("m")
    assert (cause.metadata["user"], cause.causation_id) == ("ada", None)
    assert (effect.correlation_id, effect.causation_id) == ("web-7", cause.id)
    with pytest.raises(InvalidInput, match="not an event of the log 'bank'"):
        bank.append("a", events.Mailed())


def test_a_snapshot_spares_reads_until_the_code_or_the_history_changes(project):
    log, paid, store = project.log("bank"), classes(project).Paid, project.store
    receipt = log.append("a", [paid(amount=1)] * 3)
    assert log.load("a", evolve, snapshot_after=3) == (Account(3), 3)
    # Only a load that starts from the snapshot can give this balance.
    store.database.execute("UPDATE _gapless_notes SET text = replace(text, ':3}\"', ':100}\"')")
    log.append("a", paid(amount=1))
    assert log.load("a", evolve, snapshot_after=3) == (Account(101), 4)

    doubling.__name__ = "evolve"
    assert log.load("a", doubling, snapshot_after=99) == (Account(8), 4)

    with store.database.transaction():
        head = store.head_at("bank", receipt.partition, 2)
        store.truncate(store.log("bank"), receipt.partition, head)
    log.append("a", paid(amount=10))
    assert log.load("a", evolve, snapshot_after=3) == (Account(12), 3)


def test_importing_the_package_and_appending_start_no_jvm(make):
    program = """if True:
        import sys, gapless, psutil
        assert "msgspec" not in sys.modules
        log = gapless.open(".").log("bank")
        from events import Paid
        assert log.append("a", Paid(amount=1)).version == 1
        assert log.read("a")[0].event == Paid(amount=1)
        assert all(getattr(gapless, name) for name in gapless.__all__)
        assert not {"pyspark", "py4j"} & set(sys.modules) and not psutil.Process().children()
    """
    subprocess.run([sys.executable, "-c", program], cwd=make(BANK).root, check=True)


def test_waiting_for_a_mistyped_projection_fails_at_once_where_the_files_tell(make):
    fold = "@gapless.projection('bank')\ndef amounts(events): return events.select('amount')"
    project, bare = make(BANK, totals="SELECT count(*) FROM bank", tables=fold), make(BANK)
    receipt = project.log("bank").append("a", classes(project).Paid(amount=1))
    with pytest.raises(InvalidInput, match=r"no projection 'totlas'\. Did you mean 'totals'"):
        project.wait_for(receipt, "totlas", timeout=600)
    for waiting, name in [(project, "totals"), (project, "amounts"), (bare, "totals")]:
        with pytest.raises(TimeoutError, match="no table yet"):
            waiting.wait_for(receipt, name, timeout=0)


def test_a_newcomers_slips_are_named(make):
    project = make(BANK)
    log, paid = project.log("bank"), classes(project).Paid
    for slip, cause in [
        (lambda: log.append(17, paid(amount=1)), "is a string"),
        (lambda: log.read(17), "is a string"),
        (lambda: log.append("a", paid), "Paid is a class"),
        (lambda: log.append("a", {"amount": 1}), "dict is not an event"),
        (lambda: given(evolve, paid), "is not an event"),
        (lambda: gapless.Producer("127.0.0.1:1"), "bootstrap.servers"),
        (lambda: gapless.consumer("bank", group="g", retry=3), r"Retry\(attempts"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            slip()
    given(evolve, [paid(amount=1), paid(amount=2)]).then(Account(3))
