"""Saves each version of an event type permanently, as schemas/LOG/TYPE-MAJOR.MINOR.json."""

import re
from base64 import b64decode
from pathlib import Path

import msgspec
from msgspec import Struct

from gapless.core import formats, limits
from gapless.core.formats import files
from gapless.errors import InvalidInput
from gapless.schema.event import Encoding, Version
from gapless.schema.fields import Field
from gapless.schema.log_schema import FOLDER

FORMAT = 2
"""A version whose fields are all basic is saved in format 1, which release 0.1 reads."""


class Schema(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = 1
    type: str
    version: str
    encoding: Encoding
    fields: tuple[Field, ...]
    samples: tuple[str, ...] = ()
    """Payloads that this version wrote: JSON as it is, the other encodings in base64."""

    @property
    def number(self) -> Version:
        if (version := Version.parse(self.version)) is None:
            raise ValueError(f"{self.version!r} is not a version")
        return version

    @property
    def title(self) -> str:
        """The type's name as Avro and Protobuf allow it."""
        return re.sub(r"\W", "_", self.type)

    def payload_of(self, sample: str) -> bytes:
        return sample.encode() if self.encoding == "json" else b64decode(sample)

    def __str__(self) -> str:
        return f"{self.type} {self.version}"


def path(root: Path, log: str, schema: Schema) -> Path:
    return root / FOLDER / log / f"{schema.type}-{schema.version}.json"


def logs(root: Path) -> list[str]:
    """Returns the logs that have saved versions."""
    return sorted({file.parent.name for file in (root / FOLDER).glob("[!.]*/[!.]*.json")})


def load(root: Path, log: str) -> list[Schema]:
    """Returns a log's saved versions, oldest first within each type."""
    schemas = map(_read, (root / FOLDER / log).glob("[!.]*.json"))
    return sorted(schemas, key=lambda schema: (schema.type, schema.number))


def save(root: Path, log: str, schema: Schema) -> Path:
    target = path(root, log, schema)
    target.parent.mkdir(parents=True, exist_ok=True)
    files.save(target, msgspec.json.format(msgspec.json.encode(schema)) + b"\n")
    return target


def _read(file: Path) -> Schema:
    name, data = "/".join(file.parts[-3:]), file.read_bytes()
    try:
        schema = formats.decode(name, data, Schema, FORMAT)
        if file.stem != f"{schema.type}-{schema.number}":
            raise ValueError(f"it describes {schema}")
        if limits.is_deeper(schema, limits.DEPTH + 1, lambda each: each.fields):
            raise ValueError(f"it nests more than {limits.DEPTH} deep")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} cannot be read: {error}. Restore it from git.") from None
    return schema
