"""Reads and writes kafka-clients.json, the clients' last accepted versions and settings."""

from pathlib import Path

import msgspec

from gapless.core import formats
from gapless.core.formats import files
from gapless.errors import InvalidInput
from gapless.ops.doctor.facts import Installed

FILE_NAME = "kafka-clients.json"
FORMAT = 1


class _Record(msgspec.Struct, frozen=True):
    format: int
    clients: dict[str, Installed]


def load(root: Path) -> dict[str, Installed] | None:
    try:
        content = (root / FILE_NAME).read_bytes().removeprefix(b"\xef\xbb\xbf")
        return formats.decode(FILE_NAME, content, _Record, FORMAT).clients
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(
            f"{FILE_NAME} is damaged: {error}. Restore it from git, or delete it and run "
            "`gapless doctor` again."
        ) from None


def save(root: Path, clients: dict[str, Installed]) -> None:
    content = msgspec.json.format(msgspec.json.encode(_Record(FORMAT, clients), order="sorted"))
    files.save(root / FILE_NAME, content + b"\n")
