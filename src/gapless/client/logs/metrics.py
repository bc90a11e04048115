"""Times and counts the appends of this process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from gapless.core.telemetry.meter import Meter
from gapless.errors import InvalidInput, VersionConflict

_OUTCOMES = ("stored", "conflict", "refused", "failed")
_APPENDS = Meter("gapless_store_appends_total", "Appends by this process.", "log", "outcome")
_DURATION = Meter(
    "gapless_store_append_duration_seconds",
    "How long its stored appends took.",
    "log",
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30),
)


def begin(log: str) -> None:
    _DURATION.begin(log)
    for outcome in _OUTCOMES:
        _APPENDS.begin(log, outcome)


@contextmanager
def measuring(log: str, appends: int = 1) -> Iterator[None]:
    began, outcome = time.perf_counter(), "failed"
    try:
        yield
        outcome = "stored"
        _DURATION.observe(time.perf_counter() - began, log)
    except VersionConflict:
        outcome = "conflict"
        raise
    except InvalidInput:
        outcome = "refused"
        raise
    finally:
        _APPENDS.count(log, outcome, by=appends)
