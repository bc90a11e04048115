"""The writers' own record of the appends that were acknowledged: a file for each process."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec

LOG = "payments"


class Payment(msgspec.Struct, frozen=True):
    id: str
    stream: str
    version: int
    cents: int
    partition: int
    position: int


class Record:
    """Reads the files while they grow."""

    def __init__(self, folder: Path) -> None:
        self.payments: list[Payment] = []
        self._folder, self._read = folder, Counter[Path]()
        self._positions: dict[int, set[int]] = defaultdict(set)

    @property
    def processes(self) -> int:
        return len(self._read)

    def refresh(self) -> None:
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as file:
                file.seek(self._read[path])
                data = file.read()
            lines = data[: data.rfind(b"\n") + 1]
            self._read[path] += len(lines)
            for payment in msgspec.json.Decoder(Payment).decode_lines(lines):
                self.payments.append(payment)
                self._positions[payment.partition].add(payment.position)

    def covers(self, cursors: Mapping[int, int]) -> bool:
        """False while an append at or below these cursors is still in doubt for its writer."""
        return all(self._positions[p].issuperset(range(1, at + 1)) for p, at in cursors.items())

    def up_to(self, cursors: Mapping[int, int]) -> list[Payment]:
        return [each for each in self.payments if each.position <= cursors.get(each.partition, 0)]
