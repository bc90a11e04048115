"""Batches that Spark reads from Kafka itself: in one pass, shared, and split among processes."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gapless.core.events import Append, NewEvent
from gapless.core.lease import holders
from gapless.kafka.fetching import Fetcher
from gapless.ops.runner.run import Run
from gapless.projector.inputs import optimistic_batch
from gapless.projector.inputs.optimistic_batch import StoredBatch, fair_cap
from gapless.tables.spark import fetched
from tests.projector.pipeline.rig import ROWS, TOTALS
from tests.servers import eventually


def test_flawless_records_are_read_once_and_a_batch_ends_with_an_append(
    rig, outsider, optimistic_batches
):
    rig.sent = [("s", n) for n in range(300)]
    events = [NewEvent(str(n), "Noted", b'{"amount": %d}' % n) for n in range(300)]
    rig.project.store.append("log", [Append("s", events[n : n + 30]) for n in range(0, 300, 30)])
    assert rig.run("relay") == []
    other = outsider(rig).define("rows", ROWS, batch_events=200)
    other.sql("CREATE TABLE ends (position)")
    other.project.models.database.execute(
        "CREATE TRIGGER noting AFTER INSERT ON _gapless_cursors "
        "BEGIN INSERT INTO ends VALUES (new.position); END"
    )

    assert other.run() == []
    assert other.rows("rows") == rig.expected_rows()
    assert optimistic_batches == [True, True] and other.sql("SELECT * FROM ends") == [
        (180,),
        (300,),
    ]


@given(st.lists(st.integers(0, 50), min_size=1, max_size=6), st.integers(6, 200))
def test_partitions_take_as_much_of_a_limit_as_fits(sizes, limit):
    def taken(cap):
        return sum(min(size, cap) for size in sizes)

    cap = fair_cap(sizes, limit)
    assert taken(cap) <= limit
    assert taken(cap) == sum(sizes) or taken(cap + 1) > limit


def test_a_hot_stream_has_the_whole_batch_to_itself(new_rig, optimistic_batches):
    rig = new_rig(partitions=4).declare().define("rows", ROWS, batch_events=300)
    rig.append(*(("hot", n) for n in range(600)))

    assert rig.run("relay") == rig.run("projector") == []
    assert (optimistic_batches, rig.rows("rows")) == ([True, True], rig.expected_rows())


@pytest.fixture(params=["as Arrow", "through the connector"])
def either_reader(request, rig):
    if request.param == "through the connector":
        rig.settings["kafka"]["java.client.id"] = "gapless"
    assert (Fetcher.of(rig.settings["kafka"]) is None) == (request.param != "as Arrow")


def test_either_reader_gives_each_column_of_an_event(rig, optimistic_batches, either_reader):
    columns = "amount, _stream, _version, _id, _type, _partition, _position, unix_micros(_time) t"
    rig.define("rows", f"SELECT {columns} FROM log").fill(100)

    assert rig.run("relay") == rig.run("projector") == []
    assert optimistic_batches == [True]
    assert rig.rows("rows") == Counter(
        (e.position - 1, e.stream, e.version, e.id, "Noted", 0, e.position, e.time)
        for e in rig.stored()
    )


def test_a_partition_is_divided_among_tasks(rig, optimistic_batches, monkeypatch):
    monkeypatch.setattr(fetched, "_LEAST_PER_TASK", 7)
    rig.define("totals", TOTALS).fill(101)

    assert rig.run("relay") == rig.run("projector") == []
    assert (optimistic_batches, rig.rows("totals")) == ([True], rig.expected_totals())


@pytest.mark.parametrize("damage", ["repeat for a hole", "forged", "swapped"])
def test_damage_that_keeps_count_and_bounds_fails_the_check_and_is_backfilled(
    rig, optimistic_batches, either_reader, damage
):
    rig.define("rows", ROWS).fill(100)
    events = rig.stored()
    events[40:42] = {
        "repeat for a hole": [events[40], events[40]],
        "forged": [events[40], replace(events[41], payload=b'{"amount": 1000}')],
        "swapped": [events[41], events[40]],
    }[damage]
    rig.publish(events)

    assert rig.run("projector") == []
    assert optimistic_batches == [False]
    assert rig.rows("rows") == rig.expected_rows()


def test_a_bad_event_that_the_query_would_filter_out_still_holds_an_optimistic_batch(
    rig, optimistic_batches
):
    rig.define("large", "SELECT amount FROM log WHERE amount >= 0").fill(60)
    rig.append(("s", b'{"amount":'), ("s", 5))
    assert rig.run("relay") == []

    [hold] = rig.run("projector")
    assert "Event 0:61" in hold
    assert rig.rows("large") == Counter((n,) for n in range(60))


def test_records_far_larger_than_the_last_one_end_an_optimistic_batch_and_go_in_smaller_batchs(
    rig, optimistic_batches
):
    rig.declare({"text": "string"})
    rig.define("sizes", "SELECT length(text) AS size FROM log", batch_bytes=100_000)
    rig.append(*(("s", {"text": "x" * size}) for size in [5000] * 99 + [1]))

    assert rig.run("relay") == rig.run("projector") == []
    assert optimistic_batches == []
    assert rig.rows("sizes") == Counter({(5000,): 99, (1,): 1})


def test_the_projections_of_a_log_read_a_large_batch_once_between_them(new_rig, optimistic_batches):
    rig = new_rig().declare().define("rows", ROWS).define("totals", TOTALS).define("again", ROWS)
    rig.fill(400)
    assert rig.run("relay") == rig.run("projector") == []

    assert optimistic_batches == [True]
    assert rig.rows("rows") == rig.rows("again") == rig.expected_rows()
    assert rig.rows("totals") == rig.expected_totals()


def test_two_runs_split_the_partitions_and_one_takes_all_when_the_other_ends(new_rig, postgres):
    url = postgres.new_database()
    rig = new_rig(store=url, models=url, partitions=4).declare()
    rig.define("whole", "SELECT sum(amount) AS total, count(*) AS n FROM log")

    def is_exact():
        return rig.rows("whole") == Counter([(sum(a for _, a in rig.sent), len(rig.sent))])

    notes = rig.project.store.notes
    with rig.running() as first:
        with rig.running() as second:
            jobs = ("relay log", "projection whole")
            eventually(lambda: [len(holders(notes, job)) for job in jobs] == [2, 2])
            for _ in range(5):  # both change the one row at the same time
                rig.append(*((f"stream {n}", n) for n in range(40)))
                eventually(is_exact)
            assert min(first.events_read, second.events_read) > 0
            assert first.events_read + second.events_read < 2 * len(rig.sent)
        rig.append(*((f"stream {n}", n) for n in range(40)))
        eventually(is_exact)
    assert not any(holders(notes, job) for job in jobs)


@pytest.mark.parametrize("has_store", [True, False])
def test_an_append_far_larger_than_a_batch_is_read_about_once(rig, outsider, has_store):
    reading = (rig if has_store else outsider(rig)).define("rows", ROWS, batch_events=200)
    rig.fill(10)
    events = [NewEvent(str(n), "Noted", b'{"amount": %d}' % n) for n in range(3000)]
    rig.project.store.append("log", [Append("large", events)])
    rig.sent += [("large", n) for n in range(3000)]
    rig.fill(10)
    assert rig.run("relay") == []

    run = Run(reading.project, once=True, only=["projector"])
    assert run() == []
    assert reading.rows("rows") == rig.expected_rows()
    assert 3020 <= run.events_read <= 3020 + 200


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_rebuild_reads_the_store_in_one_pass_and_stops_at_a_damaged_row(
    rig, optimistic_batches, monkeypatch, is_damaged
):
    passes, events = [], StoredBatch.events
    monkeypatch.setattr(StoredBatch, "events", lambda *a: passes.append(a[0].count) or events(*a))
    rig.define("totals", TOTALS).fill(120)
    assert rig.run("relay") == rig.run("projector") == []
    if is_damaged:
        change = "UPDATE _gapless_events SET payload = $1 WHERE position = 70"
        rig.project.store.database.execute(change, b'{"amount": 0}')

    status, told = rig.cli("rebuild", "totals")
    assert (passes[0], status) == (120, int(is_damaged)) and ("0:70" in told) == is_damaged
    assert rig.rows("totals") == rig.expected_totals()


def test_a_query_that_the_optimizer_empties_goes_through_a_large_batch(rig, optimistic_batches):
    rig.define("none", "SELECT amount FROM log WHERE 1 = 0").fill(60)

    assert rig.run("relay") == rig.run("projector") == []
    assert rig.rows("none") == Counter() and rig.project.models.find("none").events == 60


def test_a_log_that_is_read_twice_takes_large_and_small_batches_in_turn(rig, optimistic_batches):
    rig.define("both", "SELECT _version AS n FROM log UNION ALL SELECT amount FROM log")
    rig.fill(60)
    assert rig.run("relay") == []
    with rig.running():
        rig.wait_until_current("both")
        rig.fill(5)
        rig.wait_until_current("both")

    assert optimistic_batches == [True]
    assert rig.rows("both") == Counter((n,) for _, *two in rig.expected_rows() for n in two)


@pytest.mark.parametrize(
    ("source", "count"),
    [
        pytest.param("log", 60, marks=pytest.mark.extended),
        ("(SELECT 1 FROM log UNION ALL SELECT 2 FROM log)", 120),
    ],
)
def test_a_query_that_reads_no_column_counts_every_event(rig, optimistic_batches, source, count):
    rig.define("counted", f"SELECT count(*) AS n FROM {source}").fill(60)

    assert rig.run("relay") == rig.run("projector") == []
    assert (optimistic_batches, rig.rows("counted")) == ([True], Counter([(count,)]))


@pytest.mark.extended
def test_a_fetch_that_always_fails_leaves_the_table_exact_and_is_told_once(
    rig, optimistic_batches, monkeypatch, caplog
):
    made = fetched.Fetched
    monkeypatch.setattr(optimistic_batch, "Fetched", lambda f, topic, *a: made(f, f"{topic}x", *a))
    rig.define("rows", ROWS, batch_events=60).fill(240)

    assert rig.run("relay") == rig.run("projector") == []
    assert rig.rows("rows") == rig.expected_rows()
    assert sum("had to be read again" in each for each in caplog.messages) == 1


@pytest.mark.extended
def test_awkward_names_and_types_are_decoded_in_the_tasks(rig, optimistic_batches):
    kinds = {"a.b": "bigint", "Big Name": "string", "ti`ck": "decimal(20,2)", "bin": "binary"}
    rig.declare(kinds | {"s": "struct<x:array<bigint>,t:timestamp>"})
    values = "`A.B` a, `big name` b, string(`ti``ck`) c, hex(bin) d, s.x[0] e, unix_seconds(s.t) f"
    rig.define("odd", f"SELECT {values} FROM log")
    nested = {"x": [7], "t": "1970-01-01T00:00:02Z"}
    full = {"a.b": 1, "Big Name": "é", "ti`ck": 1.25, "bin": "AP8=", "s": nested}
    rig.append(*[("s", full), ("s", {})] * 30)

    assert rig.run("relay") == rig.run("projector") == []
    assert optimistic_batches == [True]
    assert rig.rows("odd") == Counter({(1, "é", "1.25", "00FF", 7, 2): 30, (None,) * 6: 30})


@pytest.mark.extended
def test_sums_take_back_the_extremes_of_bigint_from_copied_state(
    new_rig, postgres, optimistic_batches
):
    rig = new_rig(models=postgres.new_database(), partitions=1).declare()
    rig.define("twice", "SELECT sum(amount) AS a, sum(amount) AS b FROM latest.log")
    for top, bottom, step in [(2**63 - 1, -(2**63), 3), (-(2**63), 2**63 - 1, -5)]:
        rig.append(("a", top), ("b", bottom), *((f'"\\{n},', step * n) for n in range(1100)))
        assert rig.run("relay") == rig.run("projector") == []
        assert rig.rows("twice") == Counter([(sum(dict(rig.sent).values()),) * 2])
    assert optimistic_batches == [True, True]


@pytest.mark.extended
def test_erased_events_pass_the_check_and_give_no_row(rig, optimistic_batches):
    rig.fill(70)
    assert rig.cli("erase", "log", "--stream", "s3", "--yes")[0] == 0
    rig.define("rows", ROWS)

    assert rig.run("relay") == rig.run("projector") == []
    assert optimistic_batches == [True]
    assert rig.rows("rows") == Counter(row for row in rig.expected_rows() if row[0] != "s3")
