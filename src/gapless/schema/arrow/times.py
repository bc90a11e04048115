"""Reads dates and timestamps in each spelling that Spark's `from_json` accepts.

No library has that grammar, nor years beyond 9999. Other text raises `ValueError`.
"""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from gapless.core.events import to_micros

_SPACES = "".join(map(chr, range(33)))
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097  # after which the calendar repeats
_FLAGS = re.ASCII | re.DOTALL
_DATE = re.compile(r"([-+]?\d{4,7})(?:-(\d\d?)(?:-(\d\d?)(?:[ T].*)?)?)?", _FLAGS)
_DAY_AND_TIME = re.compile(r"([-+]?\d{4,6})(?:-(\d\d?)(?:-(\d\d?)(?:[ T](.*))?)?)?", _FLAGS)
_TIME = re.compile(r"(\d\d?)(?::(\d\d?)(?::(\d\d?+)(?>(?:\.(\d*+))?)(\D.*)?)?)?", _FLAGS)
_OFFSET = re.compile(
    r"(?:UTC|GMT|UT)?([-+])(?:(\d\d?)|(\d\d)(\d\d)(\d\d)?|(\d\d?):(\d\d?|\d\d:\d\d))", _FLAGS
)
_SHORT_IDS = dict(
    pair.split("=")
    for pair in """
    Z=UTC UT=UTC EST=Etc/GMT+5 MST=Etc/GMT+7 HST=Etc/GMT+10 ACT=Australia/Darwin
    AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires ART=Africa/Cairo AST=America/Anchorage
    BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare CNT=America/St_Johns CST=America/Chicago
    CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris IET=America/Indiana/Indianapolis
    IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia NET=Asia/Yerevan NST=Pacific/Auckland
    PLT=Asia/Karachi PNT=America/Phoenix PRT=America/Puerto_Rico PST=America/Los_Angeles
    SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh
    """.split()  # noqa: SIM905
)
"""The abbreviations of Java's `ZoneId`."""


def days(text: str) -> int:
    """Returns days since 1970. Digits that are not a year are such a number."""
    try:
        if found := _DATE.fullmatch(_trimmed(text.replace("GMT", ""))):
            cycles, day = _day(*found.groups())
            return _within(32, (day - date(1970, 1, 1)).days + cycles * _CYCLE_DAYS)
    except ValueError:
        pass
    if not re.fullmatch(r"[-+]?\d+", text):
        raise ValueError(text)
    return _within(32, int(text))


def micros(text: str) -> int:
    """Returns microseconds since 1970. Without a zone it is UTC, and without a date, today."""
    try:
        return _micros(text)
    except ValueError:
        return _micros(text.replace("GMT", ""))


def _micros(text: str) -> int:
    dated = _DAY_AND_TIME.fullmatch(trimmed := _trimmed(text))
    if dated:
        clock = "0" if dated[4] is None else dated[4]
    else:
        clock = trimmed[1:] if text.startswith("T") else trimmed if ":" in trimmed else ""
    if not (time := _TIME.fullmatch(clock)):
        raise ValueError(text)
    zone = _zone(time[5].strip(_SPACES)) if time[5] else UTC
    cycles, day = _day(*dated.groups()[:3]) if dated else (0, datetime.now(zone).date())
    hour, minute, second = (int(each or 0) for each in time.groups()[:3])
    fraction = int((time[4] or "")[:6].ljust(6, "0"))
    moment = datetime(day.year, day.month, day.day, hour, minute, second, fraction, zone)
    return _within(64, to_micros(moment) + cycles * _CYCLE_DAYS * 86_400_000_000)


def _day(year: str, month: str | None, day: str | None) -> tuple[int, date]:
    """Returns a date that Python can hold, and how many cycles later the given one is."""
    cycles, within = divmod(int(year), _CYCLE_YEARS)
    held = min(max(cycles, 1), 20)
    return cycles - held, date(held * _CYCLE_YEARS + within, int(month or 1), int(day or 1))


def _zone(name: str) -> tzinfo:
    if found := _OFFSET.fullmatch(name):
        given = ":".join(filter(None, found.groups()[1:])).split(":")
        hours, minutes, seconds = map(int, [*given, "0", "0"][:3])
        offset = timedelta(hours=hours, minutes=minutes, seconds=seconds)
        if max(minutes, seconds) < 60 and offset <= timedelta(hours=18):
            return timezone(-offset if found[1] == "-" else offset)
    elif (region := _SHORT_IDS.get(name, name)) == "UTC" or region in _regions():
        return ZoneInfo(region)
    raise ValueError(name)


@cache
def _regions() -> set[str]:
    return available_timezones() - {"Factory", "ROC", "localtime"}  # which Java lacks


def _trimmed(text: str) -> str:
    return text.strip(f"{_SPACES}\x7f")


def _within(bits: int, number: int) -> int:
    if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
        raise ValueError(number)
    return number
