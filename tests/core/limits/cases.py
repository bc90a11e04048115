"""The ways in, each as a function that a capped process can be given."""

import gzip
import json
from functools import partial
from itertools import repeat
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorSet

import gapless
from gapless.client.logs.drafting import draft
from gapless.connectors.importer import ImportOptions, import_file
from gapless.core import settings
from gapless.schema import log_schema, versions
from gapless.schema.catalog import Catalog
from gapless.schema.records.avro import AvroWriter
from gapless.schema.records.protobuf import ProtobufWriter
from gapless.schema.records.transcoder import Transcoder
from gapless.schema.types import Scalar
from gapless.tables import query
from gapless.tables.context import ProjectContext
from gapless.tables.projections.sql.planner import make_plan


class Noted(gapless.Event, log="notes"):
    text: str


def load(path: Path, **options) -> None:
    (path.parent / "gapless.toml").write_text("")
    with ProjectContext(path.parent) as project:
        import_file(project, path, ImportOptions(log="sales", stream="key", **options))


def gzipped(root: Path, name: str, start: bytes, piece: bytes, megabytes: int) -> None:
    """Members of a gzip file follow one another, so one is compressed and then repeated."""
    member = gzip.compress(piece * (1_000_000 // len(piece)))
    (root / name).write_bytes(gzip.compress(start) + member * megabytes)
    load(root / name)


def text(root: Path, name: str, content: str, options: dict | None = None) -> None:
    (root / name).write_text(content)
    load(root / name, **options or {})


def parquet(root: Path, shape: str) -> None:
    def repeated(value: str, times: int) -> pa.Array:
        return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), times), [value])

    def one_row(values: pa.Array) -> pa.Array:
        return pa.ListArray.from_arrays([0, len(values)], values)

    def deep() -> pa.Array:
        return pa.array(json.loads("[" + '{"a":' * 41 + "1" + "}" * 41 + "]"))

    columns = {
        "one text in many rows": lambda: {"v": repeated("x" * 1_000_000, 5000)},
        "one text often in a row": lambda: {"v": one_row(repeated("x" * 1_000_000, 5000))},
        "many values in a row": lambda: {"v": one_row(pa.nulls(2_000_000, pa.int8()))},
        "deep": lambda: {"v": deep()},
        "wide": lambda: {f"c{n}": [1] for n in range(1501)},
    }[shape]()
    table = pa.table({"key": repeated("a", len(next(iter(columns.values())))), **columns})
    pq.write_table(table, root / "file.parquet", store_schema=False, compression="zstd")
    load(root / "file.parquet")


def endless_append(_: Path, size: int) -> None:
    draft(Catalog("notes", [Noted], []), "s", repeat(Noted(text="x" * size)), None, {})


def payload(_: Path, content: bytes) -> None:
    Catalog("notes", [Noted], []).read("Noted", "1.0", "application/json", content)


def project_file(root: Path, name: str, content: str) -> None:
    (root / "gapless.toml").write_text("")
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(content)
    settings.load(root), log_schema.load(root, "sales"), versions.load(root, "sales")


def type_text(_: Path, content: str) -> None:
    log_schema.parse_type(content)


def projection(_: Path, content: str) -> None:
    make_plan(content, lambda _: {"a": Scalar.BIGINT})


def select(root: Path, content: str) -> None:
    with query.read(f"sqlite:///{root}/models.db", content) as result:
        list(result.rows)


def avro(_: Path, definition: object, body: bytes) -> None:
    Transcoder({None: partial(AvroWriter, [json.dumps(definition)])}).json(body)


def protobuf(_: Path, depth: int) -> None:
    """A `DescriptorProto` is a message that can hold itself."""
    files, message = FileDescriptorSet(), DescriptorProto()
    DescriptorProto.DESCRIPTOR.file.CopyToProto(files.file.add())
    inner = message
    for _level in range(depth):
        inner = inner.nested_type.add()
    writer = partial(ProtobufWriter, files.SerializeToString(), message.DESCRIPTOR.full_name)
    Transcoder({None: writer}).json(message.SerializeToString())
