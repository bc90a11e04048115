"""Probes, through which the running parts of a process report measurements and liveness.

A scrape polls the probes, so the parts pay nothing for them, and a part that hangs still shows.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

from gapless.core.telemetry import meter

if TYPE_CHECKING:
    from prometheus_client import Metric


class Measurement(NamedTuple):
    series: "Series"
    labels: tuple[str, ...]
    value: float


class Series:
    """A metric that is read at a scrape: a counter if its name ends in `_total`, or a gauge."""

    def __init__(self, name: str, help: str, *labels: str) -> None:
        self.name, self.help, self.labels = name, help, labels

    def __call__(self, value: float, *labels: str) -> Measurement:
        return Measurement(self, labels, value)


class Liveness(NamedTuple):
    """The health of one loop."""

    name: str
    is_alive: bool = True
    busy_seconds: float = 0.0
    """How long it has been in its current step."""
    obstacle: str | None = None
    """Why it is not ready. The words are fixed, as anyone who reaches the port can read them."""


STARTING, WAITING, FAILING = "is starting", "waits for a server", "fails"


class Probe(Protocol):
    """A source of measurements and liveness checks. Any thread may call it."""

    def readings(self) -> Iterable[Measurement]: ...

    def liveness_checks(self) -> Iterable[Liveness]: ...


_probes: list[Probe] = []
_registering = threading.Lock()


@contextmanager
def attached(probe: Probe) -> Iterator[None]:
    if meter.is_on():
        register()
    _probes.append(probe)
    try:
        yield
    finally:
        _probes.remove(probe)


def register() -> None:
    """Export the probes' measurements in prometheus_client's default registry."""
    with _registering:
        _register_once()
    meter.catch_up()


def liveness_checks() -> list[Liveness]:
    return [liveness for probe in _probes.copy() for liveness in probe.liveness_checks()]


def families(readings: Iterable[Measurement]) -> Iterator["Metric"]:
    """Metric families. Values with the same labels, as of two consumers of a group, add up."""
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    found: dict[Series, dict[tuple[str, ...], float]] = {}
    for series, labels, value in readings:
        values = found.setdefault(series, {})
        values[labels] = values.get(labels, 0) + value
    for series, values in found.items():
        kind = CounterMetricFamily if series.name.endswith("_total") else GaugeMetricFamily
        family = kind(series.name, series.help, labels=series.labels)
        for labels, value in values.items():
            family.add_metric(labels, value)
        yield family


class _Collector:
    def describe(self) -> Iterable["Metric"]:
        return ()  # or else registering would scrape

    def collect(self) -> Iterable["Metric"]:
        return families(reading for probe in _probes.copy() for reading in probe.readings())


@cache
def _register_once() -> None:
    from prometheus_client import REGISTRY

    REGISTRY.register(_Collector())
