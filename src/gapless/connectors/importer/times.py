"""Parses dates and times as people write them, and turns them into instants.

The patterns only recognise a spelling; `datetime` reads and checks it. A lenient parser such as
dateutil's would guess: it swaps day and month to make a date valid, and reads GMT+02 as -02:00.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gapless.core.events import from_micros
from gapless.errors import InvalidInput

ORDERS = ("dmy", "mdy")

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: n for n, name in enumerate(_NAMES.split(), 1) for size in (3, 4, None)}
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>[01]?\d|2[0-3])(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r"(?:[ \u202f]?(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<utc>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?[0-5]\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_PATTERNS = [
    re.compile(day + _CLOCK, re.ASCII | re.IGNORECASE)
    for day in (
        r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)",
        r"(?P<one>\d\d?)(?P<gap>[-/])(?P<two>\d\d?)(?P=gap)(?P<year>\d{4})",
        r"(?P<one>\d\d?)/(?P<two>\d\d?)/(?P<year>\d\d)",
        r"(?P<one>\d\d)(?P<gap>[-.])(?P<two>\d\d)(?P=gap)(?P<year>\d\d)",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        _WEEKDAY + r"(?P<day>\d\d?)\.?[-/ ](?P<month>[a-z]{3,9})\.?[-/ ](?P<year>\d{4}|\d\d)",
        _WEEKDAY + r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    )
]
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d[ T](?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{1,6})?(?:Z|[-+]\d\d:[0-5]\d)?", re.ASCII
)
_TWO_DIGITS = re.compile(r"\d\d")  # as every year has
_SHORT_YEAR = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d(?!\d)")
_MICROS_IN = {"s": Decimal(10**6), "ms": Decimal(1000), "us": Decimal(1), "ns": Decimal("0.001")}
_PLAUSIBLE_MICROS = (315_532_800 * 10**6, 7_258_118_400 * 10**6)  # 1980 to 2200
_MOST_DIGITS = 100
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")


def parse(text: str, order: str, format: str | None = None) -> date | None:
    """Returns a date, a datetime that has a zone only if the text has, or else None."""
    if format:
        with suppress(ValueError, re.error):
            moment = datetime.strptime(text, format)  # noqa: DTZ007
            return moment if re.search("%[HIXc]", format) else moment.date()
    if found := iso(text):
        return found
    for pattern in _PATTERNS if _TWO_DIGITS.search(text) else ():
        if match := pattern.fullmatch(text):
            with suppress(ValueError):
                return _moment(match.groupdict(""), order)
    return None


def iso(text: str) -> datetime | None:
    """Parses ISO 8601, as a fast path for what programs write, in which no order is in doubt."""
    try:
        return datetime.fromisoformat(text) if _ISO.fullmatch(text) else None
    except ValueError:
        return None


def has_short_year(text: str) -> bool:
    """Detects a two-digit year. It could come first, so no other date proves this one's order."""
    return bool(_SHORT_YEAR.match(text))


def zone_named(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        problem = f"{name!r} is not a time zone. Give one such as Europe/London."
        raise InvalidInput(problem) from None


def instant(moment: date, zone: tzinfo, repeated_hour: str | None) -> datetime:
    """Converts to UTC. A date means its start, and a time with no zone of its own is in `zone`."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day, tzinfo=zone)
    elif moment.tzinfo is None and zone is UTC:
        return moment.replace(tzinfo=UTC)
    elif moment.tzinfo is None:
        first, second = moment.replace(tzinfo=zone), moment.replace(tzinfo=zone, fold=1)
        shift = (first.utcoffset() or timedelta()) - (second.utcoffset() or timedelta())
        if shift < timedelta():
            raise ValueError(f"never happened in {zone}, whose clocks skipped it. Check --timezone")
        if shift and not repeated_hour:
            raise ValueError(f"happened twice in {zone}. Pass --repeated-hour first or second")
        moment = second if repeated_hour == "second" else first
    return moment.astimezone(UTC)


def from_number(number: Decimal, unit: str | None) -> datetime:
    """Converts a Unix time, or a spreadsheet's serial date, which has no zone."""
    if number and number.adjusted() > _MOST_DIGITS:
        raise OverflowError  # 1e900000 would take a minute to become an integer
    if unit == "spreadsheet":
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    if unit:
        return from_micros(int(number * _MICROS_IN[unit]))
    # The plausible ranges of the units do not overlap, so at most one matches.
    for factor in _MICROS_IN.values():
        if _PLAUSIBLE_MICROS[0] <= number * factor < _PLAUSIBLE_MICROS[1]:
            return from_micros(int(number * factor))
    raise ValueError(
        "is a number that does not look like a time since 1970. Pass --time-unit s, ms, us, ns "
        "or spreadsheet, or a --date-format such as %Y%m%d"
    )


def _moment(parts: dict[str, str], order: str) -> date:
    if "one" in parts:
        day, month = (parts["one"], parts["two"])[:: 1 if order == "dmy" else -1]
    else:
        day, month = parts["day"], parts["month"]
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    on = date(year, _MONTHS.get(month.lower()) or int(month), int(day))
    if not parts["hour"]:
        return on
    hour = int(parts["hour"])
    if parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + (12 if parts["half"] in "pP" else 0)
    offset = parts["offset"] or ("Z" if parts["utc"] else "")
    return datetime.combine(on, time.fromisoformat(f"{hour:02}{parts['rest']}{offset}"))
