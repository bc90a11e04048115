"""A partition's records that are in the retry topic: each key's, in their first order."""

from collections import deque
from collections.abc import Iterable

from gapless.client.consumer.committed_offset import MAX_WAITING
from gapless.client.consumer.dead_letters import DeadLetter

_MAX_BYTES = 32_000_000


class RetryQueue:
    def __init__(self, letters: Iterable[DeadLetter] = ()) -> None:
        self.lines: dict[bytes | int, deque[DeadLetter]] = {}
        self.next_turn = 0
        self.is_full = False
        self._count = self._bytes = 0
        for letter in sorted(letters, key=lambda letter: letter.failure.turn):
            self.add(letter)

    @property
    def offsets(self) -> tuple[int, ...]:
        return tuple(sorted(letter.offset for line in self.lines.values() for letter in line))

    def due(self, now: float) -> DeadLetter | None:
        """The oldest record that is first of its key and has served its delay."""
        firsts = (line[0] for line in self.lines.values() if line[0].failure.due <= now)
        return min(firsts, key=lambda letter: letter.failure.turn, default=None)

    def add(self, letter: DeadLetter) -> None:
        self.lines.setdefault(_key(letter), deque()).append(letter)
        self.next_turn = letter.failure.turn + 1
        self._weigh(letter, 1)

    def renew(self, letter: DeadLetter) -> None:
        """Put this later copy in the place of its key's first record."""
        self.lines[_key(letter)][0] = letter

    def finish(self, letter: DeadLetter) -> None:
        line = self.lines[_key(letter)]
        line.popleft()
        if not line:
            del self.lines[_key(letter)]
        self._weigh(letter, -1)

    def _weigh(self, letter: DeadLetter, sign: int) -> None:
        self._count += sign
        self._bytes += sign * len(letter.original.value() or b"")
        self.is_full = self._count >= MAX_WAITING or self._bytes >= _MAX_BYTES


def _key(letter: DeadLetter) -> bytes | int:
    """Records without a key have no order among them, so each is a line of its own."""
    key: bytes | None = letter.original.key()
    return letter.failure.turn if key is None else key
