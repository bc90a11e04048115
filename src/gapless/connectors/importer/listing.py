"""Expands folders and glob patterns into an ordered list of files."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from gapless.core import limits
from gapless.errors import InvalidInput

_SKIPPED = (".", "_")  # hidden files, and the likes of _SUCCESS and _temporary


def is_one_file(paths: Sequence[Path]) -> bool:
    """Returns whether the paths name one file. A missing one counts, to be reported as missing."""
    return len(paths) == 1 and not paths[0].is_dir() and not _is_pattern(paths[0])


def files(paths: Sequence[Path]) -> list[Path]:
    """Lists each file once. Paths keep their order, and each one's matches are in natural order."""
    found: dict[Path, Path] = {}
    for path in paths:
        matches = map(Path, glob.iglob(str(path), recursive=True)) if _is_pattern(path) else [path]  # noqa: PTH207
        within = (file for match in matches if _is_meant(match, path) for file in _within(match))
        if not (meant := list(islice(within, limits.FILES + 1))):
            raise InvalidInput(f"{path} matches no file. Check the path.")
        if len(found) + len(meant) > limits.FILES:
            raise InvalidInput(f"That is more than {limits.FILES:,} files. Import them in parts.")
        for file in sorted(meant, key=natural):
            found.setdefault(file.resolve(), file)
    return list(found.values())


def natural(path: Path) -> tuple[list[list[str | int]], str]:
    """Returns a sort key that compares digits as numbers, so day-9 comes before day-10."""
    pieces = [enumerate(re.split(r"([0-9]+)", part)) for part in path.parts]
    return [[int(text) if n % 2 else text for n, text in part] for part in pieces], str(path)


def _is_pattern(path: Path) -> bool:
    return bool(re.search(r"[*?[]", str(path))) and not path.exists()


def _is_meant(match: Path, pattern: Path) -> bool:
    """Returns whether to import a match. A hidden name counts only if the pattern spells it out."""
    spelled = [part for part in pattern.parts if part.startswith(_SKIPPED)]
    skipped = (part for part in match.parts if part.startswith(_SKIPPED))
    return match.exists() and all(any(map(Path(part).match, spelled)) for part in skipped)


def _within(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return

    def fail(error: OSError) -> None:  # an unreadable folder must not pass for an empty one
        raise error

    for folder, folders, names in os.walk(path, onerror=fail, followlinks=True):
        here = Path(folder)
        folders[:] = [
            name for name in folders if not (name.startswith(_SKIPPED) or _loops(here / name, path))
        ]
        yield from (Path(folder, name) for name in names if not name.startswith(_SKIPPED))


def _loops(folder: Path, top: Path) -> bool:
    """Whether it is a link to a folder that the walk is already within."""
    above = (each for each in folder.parents if each.is_relative_to(top))
    return folder.is_symlink() and any(map(folder.samefile, above))
