"""Exponential backoff. It only computes the delay; the caller waits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    first: float = 0.1
    longest: float = 10.0

    def delay(self, failures: int) -> float:
        """Seconds to wait after this many failures in a row."""
        return min(self.longest, self.first * 2.0 ** min(failures - 1, 64))
