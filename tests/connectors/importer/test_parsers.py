from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapless.connectors.importer import ImportOptions, numbers, times
from gapless.connectors.importer.shapes import classifier
from gapless.schema import widening
from gapless.schema.types import DecimalType, Scalar

decimals = st.builds(
    lambda digits, scale: Decimal(f"{digits}e-{scale}"),
    st.integers(-(10**36), 10**36),
    st.integers(0, 12),
)
moments = st.datetimes(datetime.fromisoformat("1000-01-02"), datetime.fromisoformat("9999-12-30"))
exact_types = st.just(Scalar.BIGINT) | st.builds(
    lambda before, after: DecimalType(before + after, after), st.integers(1, 24), st.integers(0, 14)
)


@given(decimals, st.sampled_from([("", "."), (",", "."), (".", ","), ("\u00a0", ","), ("'", ".")]))
def test_a_number_is_read_exactly_in_every_style(number, style):
    group, mark = style
    assert numbers.parse(f"{number:,f}".translate({44: group, 46: mark}), mark) == number


@given(decimals)
def test_trailing_zeros_leave_no_trace_and_no_digit_is_lost(number):
    longer = Decimal(f"{number:f}{'000' if '.' in f'{number:f}' else '.000'}")
    assert numbers.trimmed(number) == number
    assert f"{numbers.trimmed(longer):f}" == f"{numbers.trimmed(number):f}"


@pytest.mark.parametrize("text", ["", "-", ".", "1,23", "1.2.3", "1_000", "e5", "0,123", "12 345"])
def test_near_misses_are_not_numbers(text):
    assert numbers.parse(text, ".") is None


@given(
    moments,
    st.sampled_from(
        [
            ("%Y-%m-%dT%H:%M:%S", "mdy"),
            ("%Y/%m/%d %H:%M:%S", "dmy"),
            ("%d/%m/%Y %H:%M:%S", "dmy"),
            ("%m/%d/%Y %I:%M:%S %p", "mdy"),
            ("%d.%m.%Y, %H:%M:%S", "mdy"),
            ("%a, %d %b %Y %H:%M:%S", "mdy"),
            ("%B %d, %Y %I:%M:%S%p", "dmy"),
        ]
    ),
)
def test_a_time_is_read_in_every_spelling(moment, spelling):
    format, order = spelling
    assert times.parse(moment.strftime(format), order) == moment.replace(microsecond=0)


@given(moments, st.integers(-14 * 60, 14 * 60))
def test_an_offset_outranks_the_default_zone(moment, minutes):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    assert times.instant(times.parse(moment.isoformat(), "dmy"), UTC, None) == moment


@given(st.integers(315_532_800, 7_000_000_000), st.sampled_from([1, 10**3, 10**6, 10**9]))
def test_the_unit_of_a_recent_epoch_time_is_evident(seconds, factor):
    assert times.from_number(Decimal(seconds * factor), None).timestamp() == seconds


@given(st.text() | st.text("0123456789.,-+/: eETZ\u00a0\u2212", max_size=24))
def test_any_text_has_a_shape(text):
    assert classifier(ImportOptions(log="sales", stream="key"), all_text=True)(text).kind


@given(exact_types, st.sets(exact_types, max_size=3))
def test_a_widened_type_holds_all_that_was_stored(saved, found):
    assert widening.holds(widening.widened(saved, found), saved)


def test_no_part_of_a_time_is_guessed():
    assert times.parse("13/02/2024", "mdy") is None
    assert times.parse("1/2/2024 24:00", "mdy") is None
    assert times.parse("1/2/70", "mdy").isoformat() == "1970-01-02"
    moment = times.parse("4 Sept 2024, 12:05:07,1234567 am GMT+02", "mdy")
    assert moment.isoformat() == "2024-09-04T00:05:07.123456+02:00"
