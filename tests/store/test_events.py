"""The arithmetic that all stores share."""

from hypothesis import given
from hypothesis import strategies as st

from gapless.core.events import partition_of, runs


def test_streams_go_where_javas_partitioner_sends_them():
    # Kafka's own test vectors for murmur2, as signed 32-bit numbers.
    hashes = {
        "21": -973932308,
        "foobar": -790332482,
        "a-little-bit-long-string": -985981536,
        "a-little-bit-longer-string": -1486304829,
        "abc": 479470107,
    }
    for key, hash in hashes.items():
        assert partition_of(key, 2**31) == hash & 0x7FFFFFFF


@given(st.sets(st.integers(0, 40)))
def test_runs_cover_exactly_their_numbers_and_never_touch(numbers):
    found = runs(sorted(numbers))
    assert [n for run in found for n in run] == sorted(numbers)
    assert not any(run.stop in numbers for run in found)
