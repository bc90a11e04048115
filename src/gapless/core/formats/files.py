"""Writes and decodes files that other processes, and people's editors, use too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_UNICODE = ("ascii", "utf-8", "utf-8-sig", *_WIDE)
# Control characters delimit fields in some exports, but make chardet take text for binary data.
_WITHOUT_CONTROLS = bytes.maketrans(bytes(range(1, 32)), b"\n" * 31)


def save(path: Path, data: bytes) -> None:
    """Replaces a file atomically and durably, and keeps its permissions."""
    with replacing(path) as draft:
        draft.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which then replaces this one as in `save`."""
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        if path.exists():
            draft.touch(0o600)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def encoding_of(data: bytes, *legacy: str) -> str:
    """Detects whether text is UTF-8, UTF-16, UTF-32 or in one of the `legacy` encodings.

    No others compete, since short Western text is often taken for another code page.
    """
    import chardet  # it is slow to load

    found = chardet.detect(
        data if 0 in data else data.translate(_WITHOUT_CONTROLS),  # UTF-16 needs every byte
        max_bytes=len(data) + 1,
        include_encodings=(*_UNICODE, *legacy),
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    return "utf-8" if found in (None, "ascii") else str(found)


def decode(data: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """Decodes a whole file without its byte order mark, by default as the Unicode that it is."""
    return data.decode(encoding or encoding_of(data), errors).removeprefix("\ufeff")
