"""Debezium's records, as its PostgreSQL connector writes them."""

import json
import time
from base64 import b64encode
from pathlib import Path

PLACEHOLDER = "__debezium_unavailable_value"
_RECORDED = Path(__file__).parents[2] / "fixtures" / "debezium.jsonl"
_ROW = [
    {"field": "id", "type": "int32"},
    {
        "field": "price",
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2", "connect.decimal.precision": "10"},
    },
    {"field": "note", "type": "string"},
]
_KEY = {"type": "struct", "fields": _ROW[:1]}
_VALUE = {
    "type": "struct",
    "fields": [{"field": name, "type": "struct", "fields": _ROW} for name in ("before", "after")],
}


def recorded(converter):
    """One row of many types, as Debezium 3.7 sent it through this converter."""
    found = map(json.loads, _RECORDED.read_text().splitlines())
    return next(each for each in found if each["converter"] == converter)


def key(id):
    return json.dumps({"schema": _KEY, "payload": {"id": id}}).encode()


def change(op, id=None, cents=None, note=None, *, before=None, at=None):
    """A key and a value, for a table with the columns id, price and note."""
    price = None if cents is None else b64encode(cents.to_bytes(4, signed=True)).decode()
    row = None if id is None else {"id": id, "price": price, "note": note}
    payload = {
        "before": row if op == "d" else before,
        "after": None if op == "d" else row,
        "source": {"connector": "postgresql"},
        "op": op,
        "ts_us": time.time_ns() // 1000 if at is None else at,
    }
    return None if id is None else key(id), {"schema": _VALUE, "payload": payload}
