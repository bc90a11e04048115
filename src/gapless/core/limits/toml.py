"""Reads a TOML file that may be of any size and shape."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gapless.core import limits
from gapless.core.formats import files
from gapless.errors import InvalidInput

_DEPTH = limits.DEPTH + 2  # a schema's fields lie below [columns], and below their column
_KEY = r"""[ \t]*+(?:[\w-]++|"(?>(?:[^"\\\n]++|\\.)*)"|'[^'\n]*+')[ \t]*+"""
# tomllib's memory grows with the square of a dotted key's length.
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY}\.){{{_DEPTH}}}", re.MULTILINE)


def read(path: Path) -> dict[str, Any]:
    """Parses the file. Raises `OSError`, or `InvalidInput` with a message that does not name it."""
    with path.open("rb") as file:
        data = file.read(limits.TOML_BYTES + 1)
    if len(data) > limits.TOML_BYTES:
        raise InvalidInput(f"It has more than {limits.TOML_BYTES:,} bytes. Shorten it.")
    try:
        text = files.decode(data, "utf-8")  # the only encoding that TOML allows
        if not _LONG_KEY.search(text):
            document = tomllib.loads(text)
            if not limits.is_deeper(document, _DEPTH, _members):
                return document
    except ValueError as error:
        raise InvalidInput(f"It is not valid TOML: {error}.") from None
    except RecursionError:
        pass
    raise InvalidInput(f"It nests more than {limits.DEPTH} deep. Flatten it.")


def _members(value: object) -> Iterable[object]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
