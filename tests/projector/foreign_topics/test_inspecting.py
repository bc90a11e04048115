"""`gapless inspect`, and what a project refuses. No Spark."""

import pytest

from gapless.core import settings
from gapless.core.events import StoredEvent
from gapless.errors import InvalidInput
from gapless.kafka import record_format
from gapless.kafka.local import stack
from gapless.schema import log_schema
from gapless.tables.projections import definitions


def test_it_needs_no_project_and_knows_gaplesss_own_records(theirs):
    rig = theirs(partitions=2, config={"retention.ms": "86400000"})
    (rig.root / "gapless.toml").unlink()
    rig.send(1, 2, b"plain \x1b[2J", b"\xff", None, partition=1)
    event = StoredEvent(0, 1, "s", 1, "id", "T", "1.0", "application/json", 0, "", b"{}", True, 0)
    producer = rig.producer()
    producer.produce(
        rig.topic, b"{}", "s", 0, headers=record_format.headers(event, "log", "0" * 16, 1)
    )
    producer.flush()
    found = rig.json("inspect", rig.topic, "--bootstrap", rig.bootstrap)
    assert [(each["start"], each["end"]) for each in found["partitions"]] == [(0, 1), (0, 5)]
    assert found["formats"] == {
        "json": 2,
        "text": 1,
        "bytes": 1,
        "tombstone": 1,
        "Gapless's own": 1,
    }
    assert (found["settings"]["retention.ms"], found["columns"]) == (
        "86400000",
        {"amount": "bigint"},
    )
    status, text = rig.cli("inspect", rig.topic, "--bootstrap", rig.bootstrap)
    assert (status, "plain \\x1b[2J" in text) == (0, True)
    assert "no topic" in rig.cli("inspect", f"{rig.topic}-x", "--bootstrap", rig.bootstrap)[1]


def test_it_shows_a_bad_record_that_is_not_among_the_newest(theirs):
    rig = theirs()
    rig.send(1, b"{oops", None, 2, 3)
    strays = rig.json("inspect", rig.topic, "--show", "2")["strays"]
    assert [(each["offset"], each["value"]) for each in strays] == [(1, "{oops")]
    newest, bad = rig.cli("inspect", rig.topic, "--show", "2")[1].split("These are not json")
    assert "{oops" in bad
    assert "{oops" not in newest


def test_saving_again_adds_new_columns_and_keeps_the_users_types(theirs):
    rig = theirs()
    assert "no values yet" in rig.cli("inspect", rig.topic, "--save")[1]
    rig.send(1)
    log_schema.save(rig.root, "taken", {})
    assert "--name" in rig.cli("inspect", rig.topic, "--save", "--name", "taken")[1]
    rig.save()
    log_schema.save(rig.root, "pay", {"amount": log_schema.parse_type("double")})
    before = (rig.root / "gapless.toml").read_text()
    rig.send({"amount": 2, "day": "2024-02-29"})
    assert rig.cli("inspect", "pay", "--save")[0] == 0
    assert log_schema.load(rig.root, "pay") == {"amount": "double", "day": "date"}
    assert (rig.root / "gapless.toml").read_text() == before


def test_saving_does_not_pin_the_address_of_the_projects_own_broker(theirs, monkeypatch):
    rig = theirs()
    rig.send(1)
    (rig.root / "gapless.toml").write_text("")
    monkeypatch.setattr(stack, "address", lambda _: rig.bootstrap)
    rig.save("--bootstrap", rig.bootstrap)
    saved = (rig.root / "gapless.toml").read_text()
    assert "[topics.pay]" in saved
    assert rig.bootstrap not in saved


@pytest.mark.parametrize(
    ("section", "query", "outcome"),
    [
        ('tombstones = "skip"', "SELECT * FROM latest.pay", 'Set it to "delete"'),
        ('dedupe_by = "amonut"', "SELECT * FROM pay", "Did you mean 'amount'"),
        ('dedupe_by = "amount"\ntombstones = "delete"', "SELECT * FROM pay", "Remove dedupe_by"),
    ],
)
def test_settings_that_do_not_fit_the_query_are_refused_with_a_cure(
    tmp_path, section, query, outcome
):
    (tmp_path / "gapless.toml").write_text(f"[topics.pay]\n{section}")
    (tmp_path / "projections").mkdir()
    (tmp_path / "projections" / "p.sql").write_text(query)
    log_schema.save(tmp_path, "pay", {"amount": log_schema.parse_type("bigint")})

    with pytest.raises(InvalidInput, match=outcome):
        definitions.load(tmp_path, settings.load(tmp_path)).get("p")
