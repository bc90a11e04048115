"""Writes and decodes files that other processes, and people's editors, use too."""

import codecs
import os
from pathlib import Path
from uuid import uuid4

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # it starts as the UTF-16 mark does, so it comes first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def save(path: Path, data: bytes) -> None:
    """Replaces a file atomically and durably, and keeps its permissions."""
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        if path.exists():
            draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte order mark names. UTF-8's mark stays in the decoded text."""
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
