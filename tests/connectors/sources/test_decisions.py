"""The logic of sources, without servers."""

import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapless.connectors.sources import spans, values
from gapless.connectors.sources.mariadb_url import MariadbAddress
from gapless.connectors.sources.spans import Span
from gapless.connectors.sources.sql import earliest_to_come
from gapless.connectors.sources.table import open_table
from gapless.connectors.sources.to_log import last_states
from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput
from gapless.schema.types import DecimalType, Scalar

ACTIONS = st.tuples(st.sampled_from(["insert", "commit", "rollback", "look"]), st.integers(0, 3))


@settings(max_examples=300)
@given(st.lists(ACTIONS, max_size=50), st.booleans(), st.integers(0, 3))
def test_every_committed_value_is_read_however_transactions_interleave(actions, repeats, grace):
    """Without `repeats`, each is read just once."""
    open, committed, read = {}, [], []
    known, top, taken = [], 0, 0
    ending = [("commit", session) for session in range(4)] + [("look", 0)] * (grace + 1)
    for now, (action, session) in enumerate(actions + ending):
        if action == "insert":
            taken += 1
            open.setdefault(session, (f"begun at {now}", []))[1].append(taken)
        elif action == "look":
            names = frozenset(name for name, _ in open.values())
            if (newest := max(committed, default=0)) > top:
                known.append(Span(str(top), str(newest), now + grace, names))
                top = newest
            to_read, known = spans.plan(known, names, now, repeats=repeats)
            read += [n for s in to_read for n in committed if int(s.after) < n <= int(s.until)]
            if repeats and not grace:
                assert set(read) == set(committed)  # no transaction delays another's rows
        elif session in open:
            committed += open.pop(session)[1] * (action == "commit")
    assert sorted(set(read) if repeats else read) == sorted(committed)
    assert known == []


def test_a_long_transaction_costs_one_span():
    known = []
    for now in range(100):
        known.append(Span(str(now), str(now + 1), now + 2, frozenset({"long", f"short {now}"})))
        _, known = spans.plan(known, {"long", f"short {now}"}, now, repeats=True)
    assert [(span.after, span.until) for span in known[:-2]] == [("0", "98")]


@given(st.dictionaries(st.text(max_size=3), st.integers(0, 10**6), max_size=5))
def test_the_last_state_of_each_row_is_found_in_few_look_ups(counts):
    calls = []

    def find(ids):
        calls.append(ids)
        return {(key, number): number for key, number in ids if number <= counts[key]}

    found = last_states(counts, lambda *id: id, find)
    assert found == {key: (count, count) for key, count in counts.items() if count}
    assert len(calls) <= 40


def test_polling_stays_below_an_hour_that_the_clocks_will_repeat():
    def limit(hour):
        now = datetime(2024, 10, 27, hour, 30, tzinfo=UTC).timestamp()
        return earliest_to_come(now, ZoneInfo("Europe/London"))[11:16]

    assert [limit(hour) for hour in (0, 1, 2)] == ["00:30", "01:30", "02:30"]  # 01:30 twice


@given(
    st.decimals(-(10**30), 10**30, places=6),
    st.datetimes(timezones=st.just(UTC)),
    st.floats(),
    st.binary(),
)
def test_a_value_and_its_text_give_the_same_bytes(number, moment, double, raw):
    for of, value, text in [
        (DecimalType(38, 6), number, f"{number:f}00"),
        (Scalar.TIMESTAMP, moment, moment.replace(tzinfo=None).isoformat(" ")),
        (Scalar.DATE, moment.date(), str(moment.date())),
        (Scalar.DOUBLE, double, repr(double)),
        (Scalar.BINARY, raw, raw.hex().upper()),
    ]:
        convert = values.converter(of, UTC)
        assert values.text(convert(value)) == values.text(convert(text))


@given(st.text("/?#@:%&=[]a1", max_size=6), st.text("/?#@:%&=[]a1", max_size=6))
def test_no_part_of_an_unescaped_password_is_shown(before, after):
    try:
        shown = str(MariadbAddress.parse(f"mariadb://user:{before}secret{after}@host/db"))
    except InvalidInput as error:
        shown = str(error)
    assert "secret" not in shown


def test_without_its_extra_mariadb_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    monkeypatch.delitem(sys.modules, "gapless.connectors.sources.mariadb", raising=False)
    with pytest.raises(InvalidInput, match="extra 'mariadb'"):
        open_table(SourceSettings("mariadb://user@127.0.0.1/db", "t"))
