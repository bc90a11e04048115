"""Picks a log's next event out of records that may include duplicates, gaps and stray records.

Records beyond a gap are skipped and not kept: the relay publishes the whole suffix again.
"""

from collections.abc import Callable

from gapless.core.events import Head, StoredEvent, event_hash


class SequenceCheck:
    """It checks one partition. `admits` decides, and `advance` follows once the event is finished.

    `owner` gives the identity of the topic's log, if it can be told. `is_first` says whether
    reading begins with the oldest record that the partition holds. `is_replaced` says whether the
    log that the group has read is gone from all partitions.
    """

    def __init__(
        self,
        head: Head,
        epoch: int,
        may_skip: bool = False,
        identity: str = "",
        owner: Callable[[], str] = str,
        is_first: bool = False,
        is_replaced: Callable[[], bool] = bool,
    ) -> None:
        self.head, self.epoch, self._may_skip = head, epoch, may_skip
        """`epoch` is the newest that is known to share this history."""
        self.identity, self._owner, self._is_first = identity, owner, is_first
        """`identity` is that of the last event's log, if its record named one."""
        self.is_broken = False
        """Whether a record since the last event has shown a gap or a diverged history."""
        self._has_diverged, self._is_replaced = False, is_replaced

    def is_stray(self, identity: str) -> bool:
        """Whether a record is of another log. One of format 1 names none."""
        if not identity or (self.identity or self._owner()) in ("", identity):
            self._is_first = False
            return False
        if self._is_first and (self.head.position or self._is_replaced()):
            self.is_broken = self._has_diverged = True
        return True

    def admits(self, event: StoredEvent, epoch: int, identity: str = "") -> bool:
        head = self.head
        if epoch < self.epoch:
            return False
        if self._may_skip and event.position > head.position:
            self.head = head = Head.before(event.position, event_hash(event), event.checksum)
        is_next = event.position > head.position and head.is_followed_by(
            event.position, event_hash(event), event.checksum
        )
        if is_next or (event.position, event.checksum) == (head.position, head.checksum):
            self.epoch, self.identity = epoch, identity or self.identity
            if is_next or self._has_diverged:
                self.is_broken = self._has_diverged = self._may_skip = False
        elif self.identity and not identity:
            pass  # once format 2 has come, format 1 may continue the history and raises no doubt
        elif head.position and (epoch > self.epoch or event.position == head.position):
            self.is_broken = self._has_diverged = True
        elif event.position > head.position:
            self.is_broken = True
        return is_next

    def advance(self, event: StoredEvent) -> None:
        self.head = Head(event.position, event.checksum)

    def follow(self, ahead: "SequenceCheck") -> None:
        """Catch up with a copy that has admitted a batch, which is now finished."""
        vars(self).update(vars(ahead))

    def trouble(self, log: str) -> str | None:
        if self._has_diverged:
            return (
                f"Kafka shows another history than the one handled up to position "
                f"{self.head.position}, as after the store was restored or replaced. Unless the "
                "relay confirms that position, start over under a new group id."
            )
        if self.is_broken:
            return (
                f"Position {self.head.position + 1} is missing. The relay publishes lost records "
                f"again by itself; for expired ones, run `gapless republish {log}` in the log's "
                'project, or give a new group start="earliest".'
            )
        return None
