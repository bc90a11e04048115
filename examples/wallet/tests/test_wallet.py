from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from wallet.accounts import Account, Refused, evolve
from wallet.events import Card, Credited, Opened, Sent, Tier
from wallet.notices import notifier
from wallet.service import Balance, Service

from gapless.testing import given

ADA, GRACE = UUID(int=1), UUID(int=2)


def funded(project):
    service = Service(project)
    for account in (ADA, GRACE):
        service.open(str(account), account, Tier.BASIC, {"region": "eu"})
    service.top_up("first", ADA, Decimal(100), Card("4242"))
    return service


def test_a_debit_under_its_old_name_still_counts():
    credit = Credited(amount=Decimal(5), source=Card("4242"))
    history = given(evolve, Opened(tier=Tier.BASIC, labels={}), credit, Sent(cents=150, to=GRACE))
    history.then(Account(Decimal("3.50")))


def test_a_transfer_counts_once_and_never_overdraws(gapless_project):
    service = funded(gapless_project)
    before = datetime.now(UTC)
    for _ in range(2):
        service.transfer("rent", ADA, GRACE, Decimal(70))
    with pytest.raises(Refused, match="not enough"):
        service.transfer("more rent", ADA, GRACE, Decimal(70))
    assert [each.balance for each in service.closing_balances(before)] == [100, 0]
    assert [each.balance for each in service.closing_balances(datetime.now(UTC))] == [30, 70]


def test_the_table_counts_old_debits_too(gapless_project, gapless_table):
    funded(gapless_project)
    gapless_project.log("accounts").append(ADA, Sent(cents=150, to=GRACE))
    assert [row["balance"] for row in gapless_table("balances")] == [Decimal("98.50"), 0]


def test_a_transfer_reaches_the_tables_and_the_owners(gapless_stack):
    service, lines = funded(gapless_stack), []
    receipts = service.transfer("rent", ADA, GRACE, Decimal(70))
    assert service.balances(receipts, timeout=300) == [Balance(ADA, 30), Balance(GRACE, 70)]

    async def send(batch):
        lines.extend(batch)

    while len(lines) < 2:  # the tables may be ahead of the relay
        notifier(send, group=f"notices-{uuid4().hex}").run(gapless_stack, once=True)
        lines[:] = set(lines)
    assert sorted(lines) == [
        f"top up first.1: {ADA} got 100.00",
        f"transfer rent.2: {GRACE} got 70.00",
    ]
