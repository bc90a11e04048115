from hypothesis import given, settings
from hypothesis import strategies as st

from gapless.core.events import NewEvent
from gapless.store import admission

NAMES = st.sampled_from(["a", "é" * 9] * 12 + ["", "\0", "\ud800", "a" * 1025, "𝄞" * 257])
EVENTS = st.builds(
    NewEvent,
    id=NAMES,
    type=NAMES,
    payload=st.sampled_from([b"{}"] * 6 + [b'"\\u0000"', b"x" * 300, b"x" * 30_000]),
    time=st.sampled_from([None, 0] * 4 + [-(10**18), 10**18]),
    schema_version=NAMES,
    content_type=st.just("application/json") | NAMES,
    metadata=st.sampled_from(["", "{}"] * 4 + ["\0", "𝄞" * 80]),
)


@settings(max_examples=500)
@given(st.lists(st.tuples(NAMES, EVENTS), min_size=1, max_size=2), st.sampled_from([1000, 20_000]))
def test_what_is_admitted_together_would_be_admitted_one_by_one(pairs, limit):
    streams, events = zip(*pairs, strict=True)
    if admission.surely_admits(streams, events, limit):
        for stream, event in pairs:
            admission.check(stream, event, limit)


def test_usual_events_are_admitted_together():
    assert admission.surely_admits(["é"], [NewEvent("1", "Paid", b"{}", 0)], 1000)
