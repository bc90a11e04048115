"""Chooses among measured trials, and formats sizes unambiguously. It does no I/O."""

from collections.abc import Sequence

from msgspec import Struct

CODECS = ("none", "lz4", "snappy", "zstd", "gzip")
"""The codecs, in the usual order of their CPU cost."""
BATCH_SIZES = (16_384, 131_072, 1_000_000)
"""The batch sizes, from Java's default to librdkafka's."""
LINGERS_MS = (0, 5, 20, 100)
WORTHWHILE = 1.1
"""A more expensive setting must save a tenth."""


class Setting(Struct, frozen=True):
    codec: str
    batch_size: int
    linger_ms: int | None = None
    """This is None where every batch is filled."""


class Trial(Struct, frozen=True):
    setting: Setting
    records: int
    batches: int
    bytes_before: int
    """The size of the records' keys, values and headers."""
    bytes_after: int
    """The size of the batches, as they are sent and as one replica stores them."""

    @property
    def times_smaller(self) -> float:
        return self.bytes_before / self.bytes_after


class Advice(Struct, frozen=True):
    full_batches: list[Trial]
    at_rate: list[Trial]
    recommended: Trial
    records_per_second: float
    replication_factor: int

    def disk_per_day(self, *, compressed: bool = True) -> int:
        """The bytes that a day of records takes on all replicas together."""
        trial = self.recommended
        each = (trial.bytes_after if compressed else trial.bytes_before) / trial.records
        return round(each * self.records_per_second * 86_400 * self.replication_factor)


def cheapest(trials: Sequence[Trial]) -> Trial:
    """The cheapest trial that is nearly the smallest: by codec, then linger, then batch size."""
    smallest = min(trial.bytes_after for trial in trials)
    return min(
        (trial for trial in trials if trial.bytes_after <= smallest * WORTHWHILE),
        key=lambda t: (
            CODECS.index(t.setting.codec),
            t.setting.linger_ms or 0,
            t.setting.batch_size,
        ),
    )


def change(times_smaller: float) -> str:
    """A size change in words. Some read a bare percentage as the saving, and some as the rest."""
    factor = round(max(times_smaller, 1 / times_smaller), 1)
    if factor == 1:
        return "about the same size"
    return f"{factor:,.1f} times {'smaller' if times_smaller > 1 else 'larger'}"


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} bytes"
