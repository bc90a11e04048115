from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from typing import Annotated
from uuid import UUID

import gapless

Money = Annotated[Decimal, gapless.digits(14, 2)]


class Tier(IntEnum):
    BASIC = 1
    VERIFIED = 2


@dataclass(frozen=True)
class Card:
    last4: str


@dataclass(frozen=True)
class Bank:
    iban: str


@dataclass(frozen=True)
class Wallet:
    account: UUID


class Opened(gapless.Event, log="accounts"):
    tier: Tier
    labels: dict[str, str]


class Credited(gapless.Event, log="accounts", encoding="protobuf"):
    amount: Money
    source: Card | Bank | Wallet


class Debited(gapless.Event, log="accounts", encoding="avro"):
    amount: Money
    target: UUID


class Sent(gapless.Event, log="accounts"):
    """What a debit used to be called."""

    cents: int
    to: UUID

    def upcast(self) -> Debited:
        return Debited(amount=Decimal(self.cents) / 100, target=self.to)
