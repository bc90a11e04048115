"""What a consumer does when its handler fails. These decide; they neither wait nor write."""

from dataclasses import dataclass
from typing import Literal

from gapless.core.backoff import Backoff
from gapless.errors import InvalidInput, Unavailable


@dataclass(frozen=True)
class Retry:
    """The default tries a record again for ever, in place, so it drops and reorders nothing."""

    attempts: int | None = None
    """After this many failures a record becomes a dead letter."""
    first_delay: float = 0.1
    longest_delay: float = 30.0
    where: Literal["place", "topic"] = "place"
    """In "place", the partition waits. In the retry "topic", only the record's key does."""

    def __post_init__(self) -> None:
        if self.where not in ("place", "topic"):
            raise InvalidInput(f'Retry(where={self.where!r}) is unknown. Use "place" or "topic".')
        if self.attempts is not None and self.attempts < 1:
            raise InvalidInput("Retry(attempts=...) must be 1 or more, or None for no limit.")
        if self.where == "topic" and self.attempts is None:
            raise InvalidInput(
                'Retry(where="topic") needs `attempts`, since a retry topic keeps records for a '
                "limited time. Say how many."
            )
        _check_delays(self)

    def delay(self, failures: int) -> float | None:
        """Seconds until the next attempt; None if there is to be none."""
        if self.attempts is not None and failures >= self.attempts:
            return None
        return Backoff(self.first_delay, self.longest_delay).delay(failures)


@dataclass(frozen=True)
class Breaker:
    """Which errors are an outage and not the record's fault. An outage uses up no attempts."""

    on: tuple[type[Exception], ...] = (ConnectionError, TimeoutError)
    """`gapless.errors.Unavailable` always counts."""
    after: int = 3
    """This many such failures in a row pause the whole consumer."""
    first_delay: float = 0.5
    longest_delay: float = 30.0

    def __post_init__(self) -> None:
        if self.after < 1:
            raise InvalidInput("Breaker(after=...) must be 1 or more.")
        _check_delays(self)

    def is_outage(self, error: Exception) -> bool:
        return isinstance(error, (Unavailable, self.on))

    def delay(self, failures: int) -> float:
        return Backoff(self.first_delay, self.longest_delay).delay(failures)


class Circuit:
    """A breaker's state. While it is open, one record at a time goes through, as a probe."""

    def __init__(self, breaker: Breaker) -> None:
        self._breaker = breaker
        self.failures = 0
        self._probe_at = 0.0

    @property
    def is_open(self) -> bool:
        return self.failures >= self._breaker.after

    def allows(self, now: float) -> bool:
        return not self.is_open or now >= self._probe_at

    def fail(self, now: float) -> None:
        self.failures += 1
        self._probe_at = now + self._breaker.delay(self.failures - self._breaker.after + 1)

    def succeed(self) -> None:
        self.failures = 0


def _check_delays(policy: Retry | Breaker) -> None:
    if not 0 <= policy.first_delay <= policy.longest_delay:
        raise InvalidInput(
            f"{type(policy).__name__} needs 0 <= first_delay <= longest_delay, in seconds."
        )
