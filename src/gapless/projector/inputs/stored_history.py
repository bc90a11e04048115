"""One partition of the store, as a round's decisions see it."""

from dataclasses import dataclass

from gapless.core.events import Head
from gapless.store import Store


@dataclass(frozen=True)
class StoredHistory:
    store: Store
    log: str
    partition: int
    max_bytes: int = 2**62

    def has(self, head: Head) -> bool:
        return self.store.has(self.log, self.partition, head)

    def reach(self, after: int, events: int) -> Head:
        position = self.store.reach(self.log, self.partition, after, events, self.max_bytes)
        end = self.store.end_of_append(self.log, self.partition, position)
        return (
            end if end and position > after else self.store.head_at(self.log, self.partition, after)
        )
