"""Chooses among measured trials, and puts sizes in words that have one meaning. Pure."""

from collections.abc import Sequence

from msgspec import Struct

CODECS = ("none", "lz4", "snappy", "zstd", "gzip")
"""In the usual order of their cost in CPU."""
BATCH_SIZES = (16_384, 131_072, 1_000_000)
"""From Java's default to librdkafka's."""
LINGERS_MS = (0, 5, 20, 100)
WORTHWHILE = 1.1
"""A dearer setting must save a tenth."""


class Setting(Struct, frozen=True):
    codec: str
    batch_size: int
    linger_ms: int | None = None
    """None where every batch is filled."""


class Trial(Struct, frozen=True):
    setting: Setting
    records: int
    batches: int
    bytes_before: int
    """Of the records' keys, values and headers."""
    bytes_after: int
    """Of the batches, as they are sent and as one replica stores them."""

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
        """Bytes over all replicas."""
        trial = self.recommended
        each = (trial.bytes_after if compressed else trial.bytes_before) / trial.records
        return round(each * self.records_per_second * 86_400 * self.replication_factor)


def cheapest(trials: Sequence[Trial]) -> Trial:
    """Of those nearly as small as the smallest: the cheapest codec, least wait, smallest batch."""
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
    """Never a bare ratio or a percentage, which some read as the saving and some as the rest."""
    factor = round(max(times_smaller, 1 / times_smaller), 1)
    if factor == 1:
        return "about the same size"
    return f"{factor:,.1f} times {'smaller' if times_smaller > 1 else 'larger'}"


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} bytes"
