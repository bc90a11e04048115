"""The rules, as pure functions."""

from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

import gapless
from wallet.events import Bank, Card, Credited, Debited, Opened, Tier, Wallet


class Refused(Exception):
    pass


@dataclass(frozen=True)
class Account:
    balance: Decimal


def evolve(account: Account | None, event: Opened | Credited | Debited) -> Account:
    if isinstance(event, Opened):
        return Account(Decimal(0))
    change = event.amount if isinstance(event, Credited) else -event.amount
    return Account(_existing(account).balance + change)


def open_account(account: Account | None, tier: Tier, labels: dict[str, str]) -> Opened:
    if account:
        raise Refused("The account is open already.")
    return Opened(tier=tier, labels=labels)


def top_up(account: Account | None, amount: Decimal, source: Card | Bank) -> Credited:
    _existing(account)
    return Credited(amount=_positive(amount), source=source)


def transfer(
    accounts: dict[UUID, Account | None], source: UUID, target: UUID, amount: Decimal
) -> dict[UUID, gapless.Event]:
    _existing(accounts[target])
    if _existing(accounts[source]).balance < _positive(amount):
        raise Refused("There is not enough money.")
    return {
        source: Debited(amount=amount, target=target),
        target: Credited(amount=amount, source=Wallet(source)),
    }


def _existing(account: Account | None) -> Account:
    if account is None:
        raise Refused("There is no such account.")
    return account


def _positive(amount: Decimal) -> Decimal:
    if not amount.is_finite() or amount <= 0:
        raise Refused("An amount is more than zero.")
    return amount
