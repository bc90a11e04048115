"""Reads a file's bytes and lines, whatever its compression and encoding."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, cast

from gapless.connectors.importer.rows import BadRow, excerpt
from gapless.core import limits
from gapless.core.formats import files
from gapless.errors import InvalidInput

# Western text has its accents singly or in pairs. Longer runs are another script, and a valid
# UTF-8 sequence means that the file mixes encodings.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{4}|[\xc0-\xff]{3}|[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}"
)
_CHUNK = 1 << 16
_PIECE = 1 << 15
_SEPARATORS = ",;\t|[{"


class _Gzip(gzip.GzipFile):
    """A gzip file that stops at the unpacking limit, whatever size the file claims."""

    packed = 0

    def read(self, size: int | None = -1) -> bytes:
        return self._within_limit(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._within_limit(super().read1(size))

    def _within_limit(self, data: bytes) -> bytes:
        check_unpacked(self.tell(), self.packed, "Unpack it first")
        return data


def check_unpacked(size: int, packed: int, fix: str) -> None:
    if size > limits.unpacked_bytes(packed):
        raise InvalidInput(
            f"It unpacks to more than {limits.UNPACKED_BYTES:,} bytes, and to more than "
            f"{limits.UNPACKED_RATIO} times its size. {fix}."
        )


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            yield file
            return
        try:
            with _Gzip(fileobj=file) as unpacked:
                unpacked.packed = path.stat().st_size
                yield cast(IO[bytes], unpacked)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InvalidInput(
                f"The gzip file is damaged or cut short ({error}). Copy it again."
            ) from None


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str
    notes: tuple[str, ...] = ()

    @classmethod
    def detect(cls, path: Path, encoding: str | None) -> "Text":
        """A guess of Windows-1252 is named in a note, and refused if the file contradicts it."""
        if encoding:
            return cls(path, encoding)
        if (encoding := files.encoding_of(_sample(path), "cp1252")) != "cp1252":
            return cls(path, encoding)
        if any(map(_NOT_WESTERN.search, _chunks(path))):
            return cls(path, "utf-8")  # which fails, and names the line
        note = "It is not UTF-8, so it is read as Windows-1252. --encoding names another."
        return cls(path, "windows-1252", (note,))

    def lines(self) -> Iterator[str]:
        """Yields each line with its own line end, which may be LF, CRLF or CR."""
        return split(self.pieces())

    def pieces(self) -> Iterator[str]:
        """Yields the text in pieces that consist of whole lines."""
        try:
            yield from self._decode("strict")
        except UnicodeError:
            lines = enumerate(split(self._decode("replace")), 1)
            raise BadRow(
                next((number for number, line in lines if "\ufffd" in line), 1),
                None,
                self._misread,
            ) from None

    def chunks(self) -> Iterator[str]:
        """Yields the text in pieces of bounded size, which may end anywhere."""
        with open_bytes(self.path) as raw:
            file = io.TextIOWrapper(raw, self.encoding, newline="")
            try:
                yield file.read(_PIECE).removeprefix("\ufeff")
                yield from iter(lambda: file.read(_PIECE), "")
            except UnicodeError:
                raise InvalidInput(self._misread) from None

    @property
    def _misread(self) -> str:
        return (
            f"This is not {self.encoding} text. Name the file's encoding with --encoding, "
            "such as windows-1252, windows-1251 or shift-jis."
        )

    def _decode(self, errors: str) -> Iterator[str]:
        with open_bytes(self.path) as raw:
            file = io.TextIOWrapper(raw, self.encoding, errors, newline="")
            try:
                start = file.read(_PIECE).removeprefix("\ufeff")
            except UnicodeError:
                if errors == "strict":
                    raise
                return  # UTF-16 without its mark fails under every error handler
            while start:
                begun = max(start.rfind("\n"), start.rfind("\r")) + 1
                piece = start + file.readline(limits.LINE_CHARACTERS + 1)
                if len(piece) - begun > limits.ROW_VALUES:
                    _check_line(piece, begun)
                yield piece
                start = file.read(_PIECE)


def _check_line(piece: str, begun: int) -> None:
    line = f"The line that starts with {excerpt(piece[begun : begun + 100])}"
    if len(piece) - begun > limits.LINE_CHARACTERS:
        most = f"{limits.LINE_CHARACTERS:,} characters"
    elif sum(piece.count(each, begun) for each in _SEPARATORS) > limits.ROW_VALUES:
        most = f"{limits.ROW_VALUES:,} separators and brackets"
    else:
        return
    raise InvalidInput(f"{line} has more than {most}. Put one row on each line.")


def split(pieces: Iterator[str]) -> Iterator[str]:
    return chain.from_iterable(io.StringIO(piece, newline="") for piece in pieces)


def _sample(path: Path) -> bytes:
    """Returns the first chunk, and two from where the file stops being ASCII."""
    chunks = _chunks(path)
    first = next(chunks, b"")
    rest = dropwhile(bytes.isascii, chunks) if first.isascii() else chunks
    return b"".join([first, *islice(rest, 2)])


def _chunks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as file:
        while chunk := file.read(_CHUNK):
            yield chunk
