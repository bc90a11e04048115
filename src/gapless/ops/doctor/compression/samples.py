"""Takes a sample of a user's records from a file, a log or a topic."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.readers import open_reader, text
from gapless.errors import InvalidInput
from gapless.kafka import record_format
from gapless.kafka.topic import Topic
from gapless.store import Store, identity

MAX_BYTES = 32_000_000
MAX_RECORD_BYTES = 900_000
_TABLES = (".csv", ".tsv", ".parquet")


class SampleRecord(msgspec.Struct, frozen=True, gc=False):
    value: bytes | None
    key: bytes | None = None
    headers: list[tuple[str, Any]] | None = None

    @property
    def size(self) -> int:
        parts = (self.value, self.key, *chain.from_iterable(self.headers or ()))
        return sum(len(part.encode() if isinstance(part, str) else part or b"") for part in parts)


def from_file(path: Path, records: int) -> list[SampleRecord]:
    """A table's first rows, each as a JSON object; the first lines of any other file."""
    if not path.is_file():
        raise InvalidInput(f"{path} is not a file. Check its path.")
    try:
        is_table = path.name.lower().removesuffix(".gz").endswith(_TABLES)
        return _limited(map(SampleRecord, _rows(path) if is_table else _lines(path)), records)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def from_log(store: Store, name: str, records: int) -> list[SampleRecord]:
    """The newest events, as the relay publishes them, one partition after another."""
    log, heads = store.log(name), store.heads(name)
    own = identity.load(store.notes, name).id or "0" * 16
    spans = _newest({p: range(head.position) for p, head in heads.items()}, records)
    events = chain.from_iterable(store.read(name, p, s.start, s.stop) for p, s in spans.items())
    messages = (
        SampleRecord(e.payload, e.stream.encode(), record_format.headers(e, name, own, log.epoch))
        for e in events
    )
    return _limited(messages, records)


def from_topic(kafka: Mapping[str, str], name: str, records: int) -> list[SampleRecord]:
    """The newest records, one partition after another, since a batch holds one partition's."""
    with closing(Topic(kafka, name)) as topic:
        spans = _newest(topic.extent().offsets, records)
        found = chain.from_iterable(topic.read({p: span}) for p, span in spans.items())
        return _limited((SampleRecord(r.value(), r.key(), r.headers()) for r in found), records)


def _rows(path: Path) -> Iterator[bytes]:
    reader = open_reader(path, ImportOptions(log="sample", stream=""))
    return (msgspec.json.encode(values, enc_hook=str) for _, values in reader.rows())


def _lines(path: Path) -> Iterator[bytes]:
    with text.open_bytes(path) as file:
        while line := file.readline(MAX_RECORD_BYTES + 3):
            if line := line.rstrip(b"\r\n"):
                yield line


def _newest(spans: Mapping[int, range], records: int) -> dict[int, range]:
    """The newest offsets to sample. Each partition contributes in proportion to its size."""
    total = max(records, sum(map(len, spans.values())))
    return {
        p: span[-((len(span) * records - 1) // total + 1) :] for p, span in spans.items() if span
    }


def _limited(messages: Iterable[SampleRecord], records: int) -> list[SampleRecord]:
    sample, bytes_left = [], MAX_BYTES
    for message in islice(messages, records):
        if message.size > MAX_RECORD_BYTES:
            raise InvalidInput(
                f"A record has over {MAX_RECORD_BYTES:,} bytes, and would be a batch by itself. "
                "Give a sample of smaller records; in a file, one on each line."
            )
        if (bytes_left := bytes_left - message.size) < 0:
            break
        sample.append(message)
    if bytes_left == MAX_BYTES:
        raise InvalidInput("There is no data to measure. Give a sample that has records.")
    return sample
