"""Spools drafts to disk, so what is stored is what was checked, even if the file changes."""

from collections.abc import Iterable, Iterator
from typing import IO

import msgspec

from gapless.connectors.importer.drafts import Draft
from gapless.errors import InvalidInput

_BATCH_EVENTS = 10_000
_BATCH_BYTES = 8_000_000
_LENGTH_BYTES = 8


def batches(drafts: Iterable[Draft], *, up_to_error: bool = False) -> Iterator[list[Draft]]:
    """Groups drafts into batches of a bounded number and size.

    With `up_to_error`, the drafts before a bad row are yielded before its error is raised.
    """
    batch: list[Draft] = []
    size = 0
    try:
        for draft in drafts:
            batch.append(draft)
            size += len(draft.payload)
            if len(batch) == _BATCH_EVENTS or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    except InvalidInput:
        if up_to_error:
            yield batch
        raise
    if batch:
        yield batch


def write(file: IO[bytes], batches: Iterable[list[Draft]]) -> int:
    """Writes the drafts, and returns how many there were."""
    count = 0
    for batch in batches:
        data = msgspec.msgpack.encode(batch)
        file.write(len(data).to_bytes(_LENGTH_BYTES) + data)
        count += len(batch)
    file.flush()
    return count


def read(file: IO[bytes]) -> Iterator[list[Draft]]:
    file.seek(0)
    while length := int.from_bytes(file.read(_LENGTH_BYTES)):
        yield msgspec.msgpack.decode(file.read(length), type=list[Draft])
