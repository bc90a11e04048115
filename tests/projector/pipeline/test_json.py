"""A payload is read as it is written, or is a bad event that names its column."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa

from gapless.core.events import JSON, StoredEvent
from gapless.schema import log_schema
from gapless.schema.decoding import PROBLEM
from gapless.schema.from_json import JsonColumns
from gapless.store import arrow
from gapless.tables.spark import frames

COLUMNS = {
    "note": "string",
    "amount": "decimal(12,2)",
    "at": "timestamp",
    "buyer": "struct<id:bigint,owed:array<decimal(38,2)>>",
}
NO_OBJECT = "not one JSON object"
BAD = {
    '{"amount":"12,50"}': "amount has a comma",
    '{"amount":"1.234,56"}': "amount has",
    '{"amount":",5"}': "amount has a comma",
    '{"amount":"12\\u002c50"}': "amount has a comma",
    '{"buyer":{"owed":[1,"1,2,3"]}}': "buyer has a comma",
    '{"amount":1.001}': "amount has more digits",
    '{"amount":""}': "amount does not fit its type, decimal(12,2)",
    '{"note":"a","buyer":{"id":"C-7"}}': "buyer.id does not fit its type, bigint",
    '{"at":"2026-02-30T00:00:00Z"}': "at does not fit",
    '{"at":1796112000000}': "at is too large",
    '{"at": 18446744073710}': "at is too large",  # which would wrap around to 1970
    '{"amount":1}{"amount":2}': NO_OBJECT,
    '{"amount":1}\n{"amount":2}': NO_OBJECT,
    '{"amount":1},{"amount":2}': NO_OBJECT,
    '{"amount":1} and more': NO_OBJECT,
    '{"amount":1}}': NO_OBJECT,
    '{"amount":1': NO_OBJECT,
    '[{"amount":1}]': NO_OBJECT,
    '{"buyer":7}': "buyer does not fit its type, struct",
    '{"amount":1},"other":2': NO_OBJECT,
    "null": NO_OBJECT,
    "": NO_OBJECT,
}
GOOD = {
    ' {"note":"12,50","amount":"12.50"}\n': ("12,50", Decimal("12.5"), None),
    '{"note":1796112000000,"at":86400}': ("1796112000000", None, "1970-01-02"),
    '{"amount":"1E+3","at":"2026-12-01 10:00:00"}': (None, Decimal(1000), "2026-12-01 10:00"),
    '{"value":1,"ends":null}': (None, None, None),
}


def decoded(spark, payloads):
    decoder = JsonColumns({name: log_schema.parse_type(kind) for name, kind in COLUMNS.items()})
    events = [
        StoredEvent(0, n, "s", n, str(n), "Said", "1.0", JSON, 0, "", payload.encode(), True, 0)
        for n, payload in enumerate(payloads)
    ]
    in_spark = decoder.decode(frames.of(spark, events)).orderBy("_position").toArrow()
    assert decoder.decode_arrow(pa.table(arrow.batch(events))) == in_spark
    return in_spark


def test_what_spark_would_misread_or_cut_short_is_a_bad_event(spark):
    problems = dict(zip(BAD, decoded(spark, BAD)[PROBLEM].to_pylist(), strict=True))
    assert {each: why for each, why in problems.items() if BAD[each] not in (why or "")} == {}


def test_sound_payloads_that_look_like_those_are_read(spark):
    rows = decoded(spark, GOOD).to_pylist()
    assert [(r["note"], r["amount"], r["at"], r[PROBLEM]) for r in rows] == [
        (note, amount, at and datetime.fromisoformat(at).replace(tzinfo=UTC), None)
        for note, amount, at in GOOD.values()
    ]
