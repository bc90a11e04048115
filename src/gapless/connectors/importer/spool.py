"""Spools drafts to disk, so what is stored is what was checked, even if the file changes."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import IO

import msgspec

from gapless.connectors.importer.drafts import Draft
from gapless.errors import InvalidInput

_BATCH_EVENTS = 10_000
_BATCH_BYTES = 8_000_000
_PIECE_EVENTS = 500
"""So many stay in the processor's cache while they are worked on."""
_LENGTH_BYTES = 8


def batches(drafts: Iterable[Draft]) -> Iterator[list[Draft]]:
    """Groups drafts into batches of a bounded number and size."""
    return map(list, _joined(pieces(drafts)))


def pieces(drafts: Iterable[Draft]) -> Iterator[list[Draft]]:
    """Yields each batch in pieces, and an empty piece after it.

    The drafts before a bad row are yielded first, since one of them may have an earlier error.
    """
    piece: list[Draft] = []
    count = size = 0
    try:
        for draft in drafts:
            piece.append(draft)
            count, size = count + 1, size + len(draft.payload)
            if count == _BATCH_EVENTS or size >= _BATCH_BYTES:
                yield from (piece, [])
                piece, count, size = [], 0, 0
            elif not count % _PIECE_EVENTS:
                yield piece
                piece = []
    except InvalidInput:
        if piece:
            yield piece
        raise
    yield piece


def write(file: IO[bytes], pieces: Iterable[list[Draft]]) -> int:
    """Writes the drafts, and returns how many there were."""
    count = 0
    for piece in pieces:
        data = msgspec.msgpack.encode(piece)
        file.write(len(data).to_bytes(_LENGTH_BYTES) + data)
        count += len(piece)
    file.flush()
    return count


def read(file: IO[bytes]) -> Iterator[Iterator[Draft]]:
    """Yields the batches. Each must be used up before the next."""

    def written() -> Iterator[list[Draft]]:
        file.seek(0)
        while length := int.from_bytes(file.read(_LENGTH_BYTES)):
            yield msgspec.msgpack.decode(file.read(length), type=list[Draft])

    return _joined(written())


def _joined(pieces: Iterable[list[Draft]]) -> Iterator[Iterator[Draft]]:
    return (chain.from_iterable(run) for is_filled, run in groupby(pieces, bool) if is_filled)
