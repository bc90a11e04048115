"""Simulates a power cut. `kill -9` spares the page cache, so the segment files are truncated."""

import os
import struct
from collections.abc import Mapping
from pathlib import Path

from gapless.kafka.local.cluster import Cluster
from gapless.ops.drills.kit import topics

# A record batch begins: first offset, length of the rest, 11 bytes, last offset less the first.
_BATCH = struct.Struct(">qi11xi")
_BEFORE_THE_REST = 12


def blackout(cluster: Cluster, flushed: Mapping[str, Mapping[int, int]]) -> None:
    """Kill all brokers, truncate each partition at its flushed offset, and start them again."""
    cluster.kill(*cluster.brokers)
    for topic, offsets in flushed.items():
        for partition, offset in offsets.items():
            for broker in cluster.brokers:
                truncate(cluster.data_directory(broker) / f"{topic}-{partition}", offset)
    cluster.start()
    topics.wait_in_sync(cluster.bootstrap, list(flushed), cluster.brokers)


def truncate(replica: Path, offset: int) -> None:
    """Tear the batch that holds an offset, and drop all after it."""
    if lost := [start for start, offsets in _batches(replica) if offsets.stop > offset]:
        os.truncate(_active_segment(replica), lost[0] + _BATCH.size)


def end(replica: Path) -> int:
    """The offset that follows a stopped replica's last whole batch."""
    batches = _batches(replica)
    return batches[-1][1].stop if batches else int(_active_segment(replica).stem)


def _active_segment(replica: Path) -> Path:
    """Kafka flushes a segment when it begins the next, so only the last is at risk."""
    return max(replica.glob("*.log"))


def _batches(replica: Path) -> list[tuple[int, range]]:
    """Where each whole batch starts in the file, and its offsets."""
    data, start, found = _active_segment(replica).read_bytes(), 0, []
    while start + _BATCH.size <= len(data):
        first, length, delta = _BATCH.unpack_from(data, start)
        stop = start + _BEFORE_THE_REST + length
        if stop > len(data):
            break
        found.append((start, range(first, first + delta + 1)))
        start = stop
    return found
