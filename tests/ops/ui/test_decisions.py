"""What the page computes, without a server."""

import json
from decimal import Decimal
from itertools import accumulate

from hypothesis import example, given
from hypothesis import strategies as st

from gapless.core.settings import Duration, ProjectionSettings, Settings
from gapless.ops.status import Lag, LogStatus, ProjectionStatus, ProjectStatus
from gapless.ops.ui import payloads
from gapless.ops.ui.access import Access
from gapless.ops.ui.flow import FlowNode, FlowStage, nodes
from gapless.ops.ui.server import describe
from gapless.ops.ui.streams import last
from gapless.ops.ui.trend import KEPT_SECONDS, Trend


def trend_of(counts):
    trend = Trend()
    for at, events in counts:
        trend.add(at, [FlowNode("n", FlowStage.STORE, "log", "n", "open", "good", events)])
    return trend


def rates(counts):
    return [sample.points["n"].rate for sample in trend_of(counts).since(0)]


@given(st.lists(st.integers(1, 15), min_size=2, max_size=30), st.integers(0, 10**6))
def test_a_steady_rate_is_found_however_unevenly_it_is_sampled(steps, rate):
    assert rates((at, at * rate) for at in accumulate(steps)) == [None] + [rate] * (len(steps) - 1)


def test_no_rate_spans_an_outage_or_a_count_that_fell():
    counts = [(1, 0), (3, 20), (60, 9000), (62, 9002), (64, 5), (66, 11)]
    assert rates(counts) == [None, 10, None, 1, None, 3]


def test_a_trend_keeps_an_hour_and_survives_a_clock_that_is_set_back():
    trend = trend_of([(1, 0), (9, 0), (KEPT_SECONDS + 5, 0), (KEPT_SECONDS + 2, 0)])
    assert [sample.at for sample in trend.since(0)] == [9, KEPT_SECONDS + 2]
    assert [sample.at for sample in trend.since(9)] == [KEPT_SECONDS + 2]


def test_a_running_sink_is_late_once_it_has_owed_the_same_events_for_a_minute():
    def last_shown(events_at, behind):
        trend = Trend()
        for at in range(0, 100, 10):
            sink = FlowNode(
                "s", FlowStage.SINKS, "sink", "s", "behind", "busy", events_at(at), behind
            )
            trend.add(at, [node := trend.aged(at, sink)])
        return node.tone, node.seconds

    assert last_shown(lambda at: 5, behind=1) == ("warn", 90)
    assert last_shown(lambda at: at, behind=75) == ("warn", 70)
    assert last_shown(lambda at: at, behind=25) == ("busy", 20)


@given(st.integers(0, 2**62))
def test_a_streams_last_version_is_found_in_few_reads(version):
    asked = []
    assert last(lambda n: asked.append(n) or n <= version) == version
    assert len(asked) <= 2 * version.bit_length() + 1


@given(st.lists(st.integers() | st.decimals(allow_nan=False, allow_infinity=False), max_size=20))
def test_numbers_keep_their_digits(numbers):
    shown = payloads.payload(f"[{','.join(map(str, numbers))}]".encode())
    assert json.loads(shown.text, parse_int=str, parse_float=str) == list(map(str, numbers))


@given(st.binary() | st.text().map(str.encode))
@example(b"[" * 1999 + b"]" * 1999)
@example(b"[" * 50_000)
@example(b'"\\ud800"')
def test_any_bytes_can_be_shown_within_the_limit(data):
    shown = payloads.payload(data)
    assert len(shown.text) <= payloads.MAX_CHARACTERS
    if shown.form == "hex" and not shown.is_truncated:
        assert bytes.fromhex("".join(line[:47] for line in shown.text.splitlines())) == data
    if shown.form == "json" and not shown.is_truncated:
        assert json.loads(shown.text, parse_float=Decimal) == json.loads(data, parse_float=Decimal)


@given(st.sampled_from(["localhost", "127.0.0.1", "[::1]"]), st.text("ax.-@/ :1\n"), st.booleans())
def test_a_name_that_only_contains_a_loopback_one_is_unknown(ours, more, is_before):
    header = f"x{more}{ours}" if is_before else f"{ours}{more}x"
    assert Access("localhost").knows_host(ours)
    assert not Access("localhost").knows_host(header)


def test_lateness_is_a_warning_and_a_fence_is_one_problem():
    tables = [
        ProjectionStatus(name, "behind", Lag(9, seconds), reads=["a"], is_running=True)
        for name, seconds in (("quick", 59), ("late", 61), ("hourly", 3000))
    ]
    settings = Settings(projections={"hourly": ProjectionSettings(recompute_every=Duration(3600))})
    found = ProjectStatus([LogStatus("a", "fenced", 9, Lag(), ["Recover."])], tables)
    assert {node.id: (node.tone, node.advice) for node in nodes(found, settings)} == {
        "log a": ("bad", ["Recover."]),
        "topic a": ("idle", []),
        "table quick": ("busy", []),
        "table late": ("warn", []),
        "table hourly": ("busy", []),
    }


def test_secrets_stay_out_of_texts():
    assert "hunter2" not in describe(ValueError("password=hunter2"))
    assert "hunter2" not in repr(Access("localhost", "hunter2" * 3))
