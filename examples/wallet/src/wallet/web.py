"""The HTTP face of the wallet, as a WSGI application.

gunicorn --preload --workers 3 --pythonpath src wallet.web:application
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from http import HTTPStatus
from io import BytesIO
from typing import cast
from uuid import UUID

import msgspec

import gapless
from gapless.errors import Behind, InvalidInput, Unavailable
from wallet.accounts import Refused
from wallet.events import Bank, Card, Tier
from wallet.service import Service

service = Service(gapless.open("."))  # before the fork: each worker gets its own connections


class Open(msgspec.Struct):
    key: str
    account: UUID
    tier: Tier = Tier.BASIC
    labels: dict[str, str] = {}


class TopUp(msgspec.Struct):
    key: str
    account: UUID
    amount: Decimal
    card: str | None = None
    iban: str = ""


class Transfer(msgspec.Struct):
    key: str
    source: UUID
    target: UUID
    amount: Decimal
    wait: bool = False


def application(
    environ: Mapping[str, object], start: Callable[[str, list[tuple[str, str]]], object]
) -> list[bytes]:
    body = cast(BytesIO, environ["wsgi.input"]).read(100_000)
    try:
        status, answer = _answer(f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}", body)
    except Refused as error:
        status, answer = HTTPStatus.CONFLICT, str(error)
    except (msgspec.DecodeError, InvalidInput) as error:
        status, answer = HTTPStatus.BAD_REQUEST, str(error)
    except (Unavailable, gapless.VersionConflict):
        status, answer = HTTPStatus.SERVICE_UNAVAILABLE, "Repeat the request with the same key."
    start(f"{status.value} {status.phrase}", [("Content-Type", "application/json")])
    return [msgspec.json.encode(answer)]


def _answer(route: str, body: bytes) -> tuple[HTTPStatus, object]:
    if route == "POST /accounts":
        new = msgspec.json.decode(body, type=Open)
        return HTTPStatus.OK, service.open(new.key, new.account, new.tier, new.labels)
    if route == "POST /top-ups":
        paid = msgspec.json.decode(body, type=TopUp)
        source = Card(paid.card[-4:]) if paid.card else Bank(paid.iban)
        return HTTPStatus.OK, service.top_up(paid.key, paid.account, paid.amount, source)
    if route == "POST /transfers":
        sent = msgspec.json.decode(body, type=Transfer)
        receipts = service.transfer(sent.key, sent.source, sent.target, sent.amount)
        if sent.wait:
            with suppress(Behind):  # the transfer is stored, and the table will follow
                return HTTPStatus.OK, service.balances(receipts)
        return HTTPStatus.ACCEPTED, receipts
    return HTTPStatus.NOT_FOUND, "There is no such route."
