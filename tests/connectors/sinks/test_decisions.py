"""What the sinks decide without a server."""

import json
import re
import sys

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from google.api_core import exceptions as google
from google.auth.exceptions import DefaultCredentialsError, RefreshError
from hypothesis import given
from hypothesis import strategies as st

from gapless import SqlSink
from gapless.connectors.sinks import formats, keys
from gapless.connectors.sinks.bigquery import client, columns
from gapless.connectors.sinks.bigquery.table import BigQueryTable
from gapless.connectors.sinks.delta import DeltaFolder, last_commit
from gapless.connectors.sinks.destination import open_destination
from gapless.connectors.sinks.streaming.saved_offsets import (
    SavedOffset,
    SavedOffsets,
    unwritten,
    without_losses,
)
from gapless.core import settings
from gapless.core.settings.sinks import SinkSettings
from gapless.errors import GaplessError, InvalidInput, Superseded, Unavailable
from gapless.kafka.truncation import TopicLayout
from gapless.schema import log_schema
from gapless.tables.context import ProjectContext


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), max_size=30))
def test_whatever_spark_replays_each_offset_is_written_once_in_order(batches):
    written, saved = [], SavedOffsets("id", {})
    for start, size in batches:
        span, layout = range(start, start + size), TopicLayout("t", "id", {0: range(50)})
        if start > len(written):
            with pytest.raises(GaplessError, match="would skip"):
                unwritten(saved, {0: span}, layout, {})
            continue
        fresh = unwritten(saved, {0: span}, layout, {})[0]
        written += fresh
        saved = SavedOffsets("id", {0: SavedOffset(fresh.stop)})
        assert set(span) <= set(written)
    assert written == list(range(len(written)))


@pytest.mark.parametrize(
    ("kept", "record_hash", "is_compacted", "is_cut"),
    [
        pytest.param(range(20), 77, False, False, id="whole"),
        pytest.param(range(20), 0, True, False, id="compacted"),
        pytest.param(range(10, 20), 0, False, False, id="expired"),
        pytest.param(range(20), 78, True, True, id="grown back"),
        pytest.param(range(20), 0, False, True, id="grown back with no record there"),
        pytest.param(range(9), 0, True, True, id="short"),
    ],
)
def test_a_cut_partition_is_refused_and_alone_is_given_up(kept, record_hash, is_compacted, is_cut):
    saved = SavedOffsets("id", {0: SavedOffset(10, 9, 77), 1: SavedOffset(3)})
    layout = TopicLayout("t", "id", {0: kept, 1: range(5)}, is_compacted)
    assert list(without_losses(saved, layout, {0: record_hash}).partitions) == (
        [1] if is_cut else [0, 1]
    )
    if is_cut:
        with pytest.raises(GaplessError, match="lost records of t:0 below offset 10"):
            unwritten(saved, {0: kept}, layout, {0: record_hash})
    else:
        assert unwritten(saved, {0: kept}, layout, {0: record_hash}) == {0: range(10, 20)}


@pytest.mark.parametrize(
    ("url", "table", "options", "message"),
    [
        ("mysql://user:secret@host/shop", "t", {}, "sqlite:///file.db"),
        ("sqlite:///x", "_gapless_notes", {}, "cannot name the table"),
        ("sqlite:///x", "é" * 32, {}, "cannot name the table"),
        ("sqlite:///x", "t", {"key": "a", "dedupe_by": "b"}, "Give one of them"),
        ("sqlite:///x", "t", {"add": "a"}, "`add` needs `key`"),
    ],
)
def test_a_contradictory_sql_sink_is_refused_at_once(url, table, options, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        SqlSink(url, table, **options)
    assert "secret" not in str(refusal.value)


def test_progress_of_a_newer_format_or_of_none_is_refused():
    places = {"t": SavedOffsets("id", {3: SavedOffset(10, 9, 77)})}
    assert formats.decode(formats.encode(places), dict[str, SavedOffsets], "It") == places
    with pytest.raises(InvalidInput, match=r"format 2.*Upgrade"):
        formats.decode('{"format": 2, "other": []}', dict[str, SavedOffsets], "It")
    with pytest.raises(InvalidInput, match="cannot be read"):
        formats.decode("[", dict[str, SavedOffsets], "It")


@given(st.text() | st.sampled_from(["_partition", "_TABLE_SUFFIX", "__root__", "_file.name"]))
def test_any_name_becomes_one_that_bigquery_allows(source):
    name = columns.name(source)
    assert 0 < len(name) <= 300
    assert not set(name) & set("!\"$()*,./;?@[\\]^`{}~'\n\0")
    assert not name.upper().startswith(("_PARTITION", "_TABLE_", "_FILE_", "__ROOT__"))
    if re.fullmatch(r"[a-z][a-z0-9_ ]{0,99}", source):
        assert name == source


def test_bigquery_columns_lose_no_digit_and_are_never_merged():
    digits = [("a", "decimal(38,9)"), ("b", "decimal(12,10)"), ("c", "decimal(30,0)")]
    wanted = columns.columns(digits)
    assert [column.type for column in wanted] == ["NUMERIC", "BIGNUMERIC", "BIGNUMERIC"]
    assert columns.missing(wanted, {"A": "BIGNUMERIC", "b": "BIGNUMERIC"}, "t") == wanted[2:]
    with pytest.raises(InvalidInput, match=r"t\.b as NUMERIC, and the log needs BIGNUMERIC"):
        columns.missing(wanted, {"b": "NUMERIC"}, "t")
    with pytest.raises(InvalidInput, match=r"would merge the columns 'a\.b' and 'A_b'"):
        columns.columns([("a.b", "string"), ("A_b", "string")])


def failure(kind, reason, message="It failed."):
    return kind(message, errors=[{"reason": reason, "message": message}])


@pytest.mark.parametrize(
    ("error", "kind", "words"),
    [
        (failure(google.Forbidden, "rateLimitExceeded"), Unavailable, "It failed"),
        (failure(google.BadRequest, "jobBackendError"), Unavailable, "It failed"),
        (
            failure(google.BadRequest, "invalidQuery", "due to concurrent update"),
            Unavailable,
            "due",
        ),
        (failure(google.BadRequest, "invalidQuery", f"{client.STALE} at [3:5]"), Superseded, ""),
        (failure(google.Forbidden, "quotaExceeded"), GaplessError, "Raise commit_every"),
        (failure(google.Forbidden, "accessDenied"), GaplessError, "Job User"),
        (google.RetryError("Timeout", ConnectionError("refused")), Unavailable, "refused"),
        (TimeoutError(), Unavailable, "no answer"),
        (RefreshError("server_error", retryable=True), Unavailable, "server_error"),
        (RefreshError("invalid_grant"), InvalidInput, "GOOGLE_APPLICATION_CREDENTIALS"),
        (DefaultCredentialsError("None found."), InvalidInput, "GOOGLE_APPLICATION_CREDENTIALS"),
    ],
)
def test_bigquery_errors_say_whether_to_wait_or_to_act(error, kind, words):
    with pytest.raises(GaplessError, match=words or None) as raised, client.translating():
        raise error
    assert type(raised.value) is kind


def test_a_bigquery_job_whose_answer_is_lost_is_found_again(monkeypatch):
    table, jobs = BigQueryTable(["shop", "data", "sales"], "http://127.0.0.1:1"), {}

    def answer(method, path, data=None, **_):
        if method == "POST":
            if (id := data["jobReference"]["jobId"]) in jobs:
                raise failure(google.Conflict, "duplicate")
            jobs[id] = data | {"status": {"state": "DONE"}}
            raise ConnectionResetError
        if "/datasets/" in path:
            return {"datasetReference": {"projectId": "shop", "datasetId": "data"}}
        return jobs[path.rpartition("/")[2]] | {"jobComplete": True}

    monkeypatch.setattr(table._client._connection, "api_request", answer)
    assert table._query("COMMIT TRANSACTION") == []
    assert len(jobs) == 1


@pytest.mark.parametrize("rows", [0, 1])
def test_a_delta_file_without_statistics_still_has_rows(rows, tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1]})[:rows])
    [log] = tmp_path.glob("_delta_log/*.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:
        action.get("add", {}).pop("stats", None)
    log.write_text("\n".join(map(json.dumps, actions)))
    assert DeltaFolder(str(tmp_path)).load().has_untracked_rows == bool(rows)


def test_a_delta_table_restored_to_a_time_has_no_known_cursors():
    ours = {"version": 0, "gaplessProgress": "x"}
    restore = {"version": 1, "operation": "RESTORE", "operationParameters": {"version": None}}
    assert last_commit([{"version": 1, "operation": "OPTIMIZE"}, ours]) == ours
    assert last_commit([restore, ours]) is None


@pytest.mark.parametrize(
    "url",
    ["bigquery://p/d", "bigquery://p/d/t`x", "delta://x", "delta+s3://key:secret@b/t", "/folder"],
)
def test_a_url_of_no_known_form_is_refused_and_not_shown(url, tmp_path):
    (tmp_path / "gapless.toml").write_text(f"[sinks.out]\nlog = 'log'\nurl = '{url}'")
    with pytest.raises(InvalidInput, match="url must look like") as refusal:
        settings.load(tmp_path)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("log = 'lag'", "Did you mean 'log'"),
        ("log = 'log'\ndedupe_by = 'idd'", "Did you mean 'id'"),
    ],
)
def test_a_misspelt_log_or_field_is_named(lines, message, tmp_path):
    log_schema.save(tmp_path, "log", {"id": log_schema.parse_type("string")})
    (tmp_path / "gapless.toml").write_text(f"[sinks.out]\nurl = 'delta:///x'\n{lines}")
    with pytest.raises(InvalidInput, match=rf"\[sinks.out\].*{message}"):
        keys.check(ProjectContext(tmp_path), "out")


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [
        ("delta:///x", "deltalake", "delta"),
        ("bigquery://p/d/t", "google.cloud.bigquery", "bigquery"),
    ],
)
def test_a_missing_extra_is_named(url, module, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InvalidInput, match=f"optional extra '{extra}'"):
        open_destination(tmp_path, SinkSettings("log", url))
