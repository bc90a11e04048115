"""Counters and histograms in prometheus_client's default registry, once that is in use."""

import sys
import threading
from collections.abc import Sequence
from typing import Any

_making = threading.Lock()
_begun_early: set[tuple["Meter", tuple[str, ...]]] = set()


def is_on() -> bool:
    return "prometheus_client" in sys.modules


def catch_up() -> None:
    """Export the series that were initialized while metrics were off."""
    for meter, labels in _begun_early.copy():
        _begun_early.discard((meter, labels))
        meter.begin(*labels)


class _Off:
    def inc(self, amount: float = 1) -> None: ...

    def observe(self, amount: float) -> None: ...


class Meter:
    """A histogram if it has `buckets`, and otherwise a counter."""

    def __init__(self, name: str, help: str, *labels: str, buckets: Sequence[float] = ()) -> None:
        self.name, self.help, self.labels, self._buckets = name, help, labels, buckets
        self._metric: Any = None

    def count(self, *labels: str, by: float = 1) -> None:
        self._series(labels).inc(by)

    def observe(self, seconds: float, *labels: str) -> None:
        self._series(labels).observe(seconds)

    def begin(self, *labels: str) -> None:
        """Initialize a series to zero. Prometheus sees no increase in one that begins at 1."""
        if isinstance(self._series(labels), _Off):
            _begun_early.add((self, labels))

    def _series(self, labels: Sequence[str]) -> Any:
        if self._metric is None:
            if not is_on():
                return _Off()
            self._make()
            catch_up()
        return self._metric.labels(*labels)

    def _make(self) -> None:
        from prometheus_client import Counter, Histogram

        with _making:
            if self._metric is None and self._buckets:
                self._metric = Histogram(self.name, self.help, self.labels, buckets=self._buckets)
            elif self._metric is None:
                self._metric = Counter(self.name, self.help, self.labels)
