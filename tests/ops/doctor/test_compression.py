"""`gapless compression`. test_three_brokers.py holds its figures against the brokers' files."""

import gzip
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapless.core.events import Append, NewEvent
from gapless.core.settings import LogSettings
from gapless.errors import InvalidInput
from gapless.ops.doctor.compression import advice, bench, samples
from gapless.ops.doctor.compression.advice import Setting, Trial
from gapless.ops.doctor.compression.samples import SampleRecord
from gapless.tables.context import ProjectContext
from tests.ops.doctor.kit import Stage, gapless
from tests.servers import eventually


@pytest.fixture
def temporary_topics(kafka, monkeypatch):
    stage = Stage(kafka)
    monkeypatch.setattr(bench, "PREFIX", stage.prefix)
    return lambda: [t for t in stage.admin.list_topics(timeout=30).topics if stage.prefix in t]


def test_a_log_is_measured_as_the_relay_sends_it(kafka, tmp_path, temporary_topics):
    settings = f'[kafka]\n"bootstrap.servers" = "{kafka}"\n"compression.codec" = "gzip"\n'
    (tmp_path / "gapless.toml").write_text(settings)
    events = [NewEvent(f"id-{n}", "Sold", b'{"item": "teapot", "n": %d}' % n) for n in range(400)]
    with ProjectContext(tmp_path) as project:
        project.store.create_log("sales", LogSettings(partitions=2))
        project.store.append("sales", [Append(f"s{n % 9}", [e]) for n, e in enumerate(events)])
        sample = samples.from_log(project.store, "sales", 1000)
    assert sorted(message.value for message in sample) == sorted(e.payload for e in events)
    assert all(message.key and dict(message.headers)["ce_type"] == "Sold" for message in sample)

    shown = gapless("compression", "--log", "sales", "--replication", 2, folder=tmp_path).stdout
    uncompressed = [line for line in shown.splitlines() if line.startswith("none")]
    assert len(uncompressed) == 7 and not any("smaller" in line for line in uncompressed)
    assert '"compression.type" = "none"' not in shown and "times smaller: an average" in shown
    assert "At replication factor 2, each day" in shown
    eventually(lambda: not temporary_topics())


def test_data_that_does_not_compress_gets_no_codec(kafka, tmp_path):
    noise = random.Random(1).randbytes(100_000).replace(b"\n", b"").replace(b"\r", b"")
    (file := tmp_path / "noise").write_bytes(b"\n".join(noise[n::100] for n in range(100)))
    report = json.loads(gapless("compression", file, "--bootstrap", kafka, "--json").stdout)
    best = report["recommended"]
    assert (best["codec"], best["bytes_before"]) == ("none", len(noise))
    assert report["disk_bytes_per_day"] == best["bytes_after"] * 10 * 86_400 * 3


def test_a_sample_that_fills_no_batch_is_said_to_be_too_small(kafka, tmp_path):
    (file := tmp_path / "one.jsonl").write_text('{"a": 1}\n')
    shown = gapless("compression", file, "--bootstrap", kafka, "--rate", 1).stdout
    assert "cannot fill a batch of 1.0 MB" in shown
    assert "At 1 record a second to one partition (1 sent)" in shown


def test_the_topic_is_removed_after_an_interruption(kafka, temporary_topics):
    with pytest.raises(KeyboardInterrupt), bench.bench({"bootstrap.servers": kafka}):
        assert len(temporary_topics()) == 1
        raise KeyboardInterrupt
    eventually(lambda: not temporary_topics())


def test_a_topics_sample_is_its_newest_records(kafka):
    stage = Stage(kafka)
    stage.make({"full": {}, "empty": {}})
    stage.write("full", [b"%d" % number for number in range(30)])
    sample = samples.from_topic({"bootstrap.servers": kafka}, f"{stage.prefix}full", 3)
    assert sample == [SampleRecord(b"value", key) for key in (b"27", b"28", b"29")]
    with pytest.raises(InvalidInput, match="no data to measure"):
        gapless("compression", "--topic", f"{stage.prefix}empty", "--bootstrap", kafka)


@pytest.mark.parametrize(
    ("name", "content", "values"),
    [
        ("a.csv", b"a;b\r\n1;x\r\n2;y\r\n3;z\r\n", [b'{"a":"1","b":"x"}', b'{"a":"2","b":"y"}']),
        ("a.jsonl", b'{"a": 1}\r\n\n{"a": 2}\n{"a": 3}', [b'{"a": 1}', b'{"a": 2}']),
        ("a.log.gz", gzip.compress(b"one, two\n\xff\n", mtime=0), [b"one, two", b"\xff"]),
    ],
    ids=["table", "lines", "gzip"],
)
def test_a_files_sample_is_its_first_rows_or_lines(tmp_path, name, content, values):
    (tmp_path / name).write_bytes(content)
    assert [message.value for message in samples.from_file(tmp_path / name, 2)] == values


def test_a_record_that_no_batch_could_share_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(b"a" * 2_000_000)
    with pytest.raises(InvalidInput, match="has over 900,000 bytes"):
        samples.from_file(tmp_path / "a", 10)


@pytest.mark.parametrize(
    ("ratio", "words"),
    [(4.24, "4.2 times smaller"), (0.8, "1.2 times larger"), (0.97, "about the same size")],
)
def test_a_change_in_size_is_said_in_words(ratio, words):
    assert advice.change(ratio) == words


@given(st.lists(st.integers(1, 1000), min_size=5, max_size=5))
def test_the_cheapest_codec_within_a_tenth_of_the_best_is_chosen(sizes):
    trials = [Trial(Setting(c, 1), 1, 1, 1, n) for c, n in zip(advice.CODECS, sizes, strict=True)]
    chosen = trials.index(advice.cheapest(trials[::-1]))
    assert sizes[chosen] <= min(sizes) * 1.1 < min(sizes[:chosen], default=9999)
