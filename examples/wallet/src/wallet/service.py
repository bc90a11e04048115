"""What the wallet does for a request. A client repeats a request with the same `key`."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import gapless
from wallet.accounts import evolve, open_account, top_up, transfer
from wallet.events import Bank, Card, Tier

TABLES = ("balances", "funding")


@dataclass(frozen=True)
class Balance:
    account: UUID
    balance: Decimal


class Service:
    def __init__(self, project: gapless.Project) -> None:
        self._project = project
        self._log: gapless.Log = project.log("accounts")

    def open(self, key: str, account: UUID, tier: Tier, labels: dict[str, str]) -> gapless.Receipt:
        return self._log.execute(
            account, evolve, lambda state: open_account(state, tier, labels), id=f"open {key}"
        )

    def top_up(
        self, key: str, account: UUID, amount: Decimal, source: Card | Bank
    ) -> gapless.Receipt:
        return self._log.execute(
            account, evolve, lambda state: top_up(state, amount, source), id=f"top up {key}"
        )

    def transfer(
        self, key: str, source: UUID, target: UUID, amount: Decimal
    ) -> list[gapless.Receipt]:
        return self._log.execute_across(
            [source, target],
            evolve,
            lambda states: transfer(states, source, target, amount),
            id=f"transfer {key}",
            snapshot_after=100,
        )

    def balances(self, after: list[gapless.Receipt], timeout: float = 5) -> list[Balance]:
        """The table's rows for the accounts of these appends, once all tables have them."""
        self._project.wait_for(after, TABLES, timeout=timeout)
        accounts = [receipt.stream for receipt in after]
        sql = "SELECT * FROM balances WHERE account IN ($1) ORDER BY account"
        return self._project.query(sql, [accounts], into=Balance)

    def closing_balances(self, at: datetime) -> list[Balance]:
        """Every account's balance at a moment, from the store."""
        states = ((name, self._log.load(name, evolve, as_of=at)[0]) for name in self._log.streams())
        return [Balance(UUID(name), state.balance) for name, state in states if state]
