"""What Spark is given, checked without starting it."""

import re
import subprocess
from unittest.mock import Mock

import pytest

from gapless.core.events import StoredEvent
from gapless.core.jvm import java
from gapless.errors import InvalidInput
from gapless.tables.spark import frames, heap, session


@pytest.mark.parametrize(
    ("size", "batches"), [(2, [5000, 5000, 1]), (1_000_000, [16, 16, 1]), (2, [5000]), (2, [])]
)
def test_the_store_is_read_in_batches_of_bounded_count_and_size(size, batches, monkeypatch):
    payload, positions = bytes(size), list(range(1, sum(batches) + 1))
    store = Mock()
    store.read.return_value = (
        StoredEvent(0, n, "s", n, str(n), "Noted", "1.0", "", 0, "", payload, True, 0)
        for n in positions
    )
    monkeypatch.setattr(frames, "open_store", lambda url, existing: store)
    piece = frames._read_store("", "log", 0, range(1, len(positions) + 1))
    read = [each["position"].to_pylist() for each in piece]
    assert list(map(len, read)) == batches
    assert [position for each in read for position in each] == positions


def test_a_spark_that_the_program_started_still_computes_in_utc_and_ansi_mode(monkeypatch):
    monkeypatch.setattr(session, "SparkContext", Mock())
    monkeypatch.setattr(session, "SparkSession", Mock())
    settings = dict(call.args for call in session.start({}).conf.set.call_args_list)
    assert settings["spark.sql.session.timeZone"] == "UTC"
    assert settings["spark.sql.ansi.enabled"] == "true"


@pytest.mark.parametrize(
    ("memory", "own", "first", "collector"),
    [
        ("2g", [], 1024, "Parallel"),
        ("600M", [], 300, "Parallel"),
        ("1g", ["-XX:+UseG1GC", "-Xms64m"], 64, "G1"),
    ],
)
@pytest.mark.server
def test_java_starts_with_half_the_heap_unless_the_user_sizes_it(memory, own, first, collector):
    settings = {"spark.driver.memory": memory, "spark.driver.extraJavaOptions": " ".join(own)}
    options = [f"-Xmx{memory}", *heap.options(settings), *own, "-XX:+PrintCommandLineFlags"]
    flags = subprocess.check_output([java.find(), *options, "--version"], text=True)
    assert int(re.search(r"InitialHeapSize=(\d+)", flags)[1]) == first * 2**20
    assert f"-XX:+Use{collector}GC" in flags


@pytest.mark.parametrize("memory", ["2", "1.5g", "2 GB", "0g"])
def test_a_memory_that_java_cannot_read_is_refused_with_an_example(memory):
    with pytest.raises(InvalidInput, match=f"is '{memory}'. Give a size, such as \"512m\""):
        heap.options({"spark.driver.memory": memory})
