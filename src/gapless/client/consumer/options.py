"""A consumer's options, which are checked before it starts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from gapless.client.consumer.policy import Breaker, Retry
from gapless.client.consumer.retry_topics import check_group
from gapless.core.settings import check_name
from gapless.core.settings.section import Start
from gapless.errors import InvalidInput

OnErasure: TypeAlias = Callable[[str, str, list[str]], object]
"""It takes an event's stream and id, and its erased fields, or none if it is erased whole."""


@dataclass(frozen=True)
class ConsumerOptions:
    logs: tuple[str, ...]
    topics: tuple[str, ...]
    group: str
    retry: Retry
    breaker: Breaker
    database: str | None = field(repr=False)  # the URL may hold a password
    max_age: float | None
    start: Start
    unsafe_accept_loss: bool
    batch: int | None = None
    on_erasure: OnErasure | None = None

    def __post_init__(self) -> None:
        check_group(self.group)
        if not isinstance(self.retry, Retry) or not isinstance(self.breaker, Breaker):
            raise InvalidInput("Write retry=gapless.Retry(attempts=3), and breaker=Breaker(...).")
        for log in self.logs:
            check_name("log", log)
        if bool(self.logs) == bool(self.topics):
            raise InvalidInput(
                "A consumer reads either logs or foreign topics. Write "
                'consumer("orders", ...) or consumer(topics=["clicks"], ...).'
            )
        if self.start not in ("beginning", "earliest"):
            raise InvalidInput(
                f'start={self.start!r} is unknown. Use "beginning" or "earliest"; `max_age` '
                "leaves out old records."
            )
        if self.max_age is not None and self.max_age <= 0:
            raise InvalidInput("max_age must be more than 0 seconds, or None for no limit.")
        if self.batch is not None and (type(self.batch) is not int or self.batch < 1):
            raise InvalidInput("batch is the most records for one call, such as 100, or None.")
        if self.on_erasure is not None and not (self.logs and callable(self.on_erasure)):
            raise InvalidInput(
                "on_erasure is a function of a stream, an event's id and its erased fields, for a "
                "consumer of logs."
            )

    @property
    def names(self) -> tuple[str, ...]:
        return self.logs or self.topics
