"""The two rounds of trials: codecs and batch sizes, then how long to wait for a batch."""

import logging
from collections.abc import Mapping, Sequence

from gapless.ops.doctor.compression.advice import (
    BATCH_SIZES,
    CODECS,
    LINGERS_MS,
    Advice,
    Setting,
    cheapest,
)
from gapless.ops.doctor.compression.bench import bench
from gapless.ops.doctor.compression.samples import SampleRecord

_log = logging.getLogger(__name__)
PACED_SECONDS = 2


def measure(
    kafka: Mapping[str, str], sample: Sequence[SampleRecord], rate: float, replication: int
) -> Advice:
    """`rate` is in records a second, from one producer to one partition."""
    with bench(kafka) as broker:
        _log.info("Measuring codecs and batch sizes.")
        settings = [Setting(codec, size) for codec in CODECS for size in BATCH_SIZES]
        full = [broker.in_full_batches(sample, setting) for setting in settings]
        best = cheapest(full).setting
        _log.info("Measuring linger.ms.")
        # Small batches may not repay the codec that full ones do, so it runs against none again.
        settings = [
            Setting(codec, best.batch_size, linger)
            for codec in dict.fromkeys(("none", best.codec))
            for linger in LINGERS_MS
        ]
        paced = broker.at_rate(_middle(sample, round(rate * PACED_SECONDS)), settings, rate)
    return Advice(full, paced, cheapest(paced), rate, replication)


def _middle(sample: Sequence[SampleRecord], count: int) -> Sequence[SampleRecord]:
    """An unbroken run, since neighbours compress together."""
    start = max(0, (len(sample) - count) // 2)
    return sample[start : start + max(1, count)]
