"""Keeps the last hour of lag and throughput in memory, from when the command started."""

from collections import deque
from collections.abc import Iterable
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from gapless.ops.ui.flow import LATE_SECONDS, FlowNode

KEPT_SECONDS = 3600.0
RATE_SECONDS = 30.0
"""Batches commit in bursts, so a rate is the mean over this long."""
GAP_SECONDS = 15.0
"""No line or rate spans a longer gap between samples, since nothing is known about it."""


class Point(Struct, frozen=True, array_like=True):
    events: int
    rate: float | None
    """Events per second."""
    behind: int | None
    seconds: float | None


class Sample(Struct, frozen=True):
    at: float
    follows: bool
    """Whether a line joins it to the sample before."""
    points: dict[str, Point]
    """The points by node id."""


class Trend:
    """The samples of the last hour. One thread adds them, and any thread may read them."""

    def __init__(self) -> None:
        self._samples: deque[Sample] = deque()

    def add(self, at: float, nodes: Iterable[FlowNode]) -> None:
        samples = self._samples
        while samples and samples[-1].at >= at:  # the clock was set back
            samples.pop()
        follows = bool(samples) and at - samples[-1].at <= GAP_SECONDS
        points = {
            node.id: Point(
                node.events,
                self._rate(at, node.id, node.events) if follows else None,
                node.behind,
                node.seconds,
            )
            for node in nodes
            if node.events is not None
        }
        samples.append(Sample(at, follows, points))
        while samples[0].at < at - KEPT_SECONDS:
            samples.popleft()

    def aged(self, at: float, node: FlowNode) -> FlowNode:
        """Sources and sinks only count their lag. Its age is how long the samples have shown it."""
        if node.seconds is not None or node.events is None or not node.behind:
            return node
        seconds = 0.0
        for sample in reversed(self._samples):
            point = sample.points.get(node.id)
            if not (point and point.behind and point.events + point.behind > node.events):
                break
            seconds = max(0.0, at - sample.at)
        is_late = node.tone == "busy" and seconds > LATE_SECONDS
        return replace(node, seconds=seconds, tone="warn" if is_late else node.tone)

    def since(self, at: float) -> list[Sample]:
        return list(takewhile(lambda sample: sample.at > at, reversed(self._samples.copy())))[::-1]

    def _rate(self, at: float, node: str, events: int) -> float | None:
        """The mean rate up to now. It restarts where the count fell, as it does after a rewind."""
        rate, later = None, events
        for sample in reversed(self._samples):
            if node not in sample.points or sample.points[node].events > later:
                break
            later = sample.points[node].events
            rate = round((events - later) / (at - sample.at), 2)
            if at - sample.at >= RATE_SECONDS or not sample.follows:
                break
        return rate
