"""Removes or renames one section of gapless.toml, so that all else stays as it was typed."""

import re
import tomllib
from pathlib import Path
from typing import Any

from gapless.core.formats import files
from gapless.core.settings import FILE_NAME
from gapless.errors import InvalidInput


def with_section_renamed(root: Path, kind: str, name: str, new: str | None) -> str | None:
    """The file's text with `[kind.name]` renamed, or without it. None if it has no such section."""
    text = (root / FILE_NAME).read_bytes().decode()
    wanted = _parsed(text)
    if (section := wanted.get(kind, {}).pop(name, None)) is None:
        return None
    header = (
        rf"""^(\ufeff?[ \t]*\[[ \t]*{kind}[ \t]*\.[ \t]*)(["']?){re.escape(name)}\2([ \t]*\])"""
    )
    if new:
        if new in wanted[kind]:
            raise InvalidInput(f"{FILE_NAME} has [{kind}.{name}] and [{kind}.{new}]. Remove one.")
        wanted[kind][new] = section
        edited = re.sub(header, rf"\g<1>{new}\3", text, flags=re.MULTILINE)
    else:  # up to its last setting, since later comments belong to the next section
        body = r".*\n?(?:(?:[ \t]*(?:#.*)?\r?\n)*[ \t]*[^\[#\s].*\n?)*(?:\r?\n)?"
        edited = re.sub(header + body, "", text, flags=re.MULTILINE)
    if {kind: {}} | _parsed(edited) != wanted:
        raise InvalidInput(
            f"Gapless cannot edit {kind}.{name} as {FILE_NAME} spells it. Write it as a section of "
            f"its own, under the line [{kind}.{name}]."
        )
    return edited


def save(root: Path, text: str) -> None:
    files.save((root / FILE_NAME).resolve(), text.encode())


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError:
        return {}
