"""Saves a log's columns as schemas/LOG.toml, for people to read, edit and keep in git."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import tomli_w

from gapless.core import formats, limits
from gapless.core.formats import files
from gapless.core.limits import toml
from gapless.errors import InvalidInput
from gapless.schema import types
from gapless.schema.types import ArrayType, Columns, DecimalType, Scalar, StructType, Type

FOLDER = "schemas"
FORMAT = 1
MAX_PRECISION = 38
"""The most digits that a decimal has in Spark."""

_TYPES = f"{', '.join(Scalar)}, decimal(18,2), array<TYPE> or struct<name:TYPE>"
_TOKEN = re.compile(r"`(?>(?:[^`]++|``)*)`|\w+|\S")
_TOO_DEEP = f"A column's type nests more than {limits.DEPTH} deep. Flatten it."


def path(root: Path, log: str) -> Path:
    return root / FOLDER / f"{log}.toml"


def logs(root: Path) -> list[str]:
    """Returns the logs that have a saved schema."""
    return sorted(file.stem for file in (root / FOLDER).glob("[!.]*.toml"))


def load(root: Path, log: str) -> Columns | None:
    try:
        return _columns(toml.read(path(root, log)))
    except FileNotFoundError:
        return None
    except InvalidInput as error:
        raise type(error)(f"{FOLDER}/{log}.toml: {error}") from None


def save(root: Path, log: str, columns: Columns) -> None:
    check_names(columns)
    heading = f"# The columns of the log {log}. Stored events must fit their types.\n"
    data = "".join([heading, f"format = {FORMAT}\n\n[columns]\n", *_lines(columns)]).encode()
    if len(data) > limits.TOML_BYTES:
        raise InvalidInput(
            f"The schema would take more than {limits.TOML_BYTES:,} bytes. Shorten its names."
        )
    target = path(root, log)
    target.parent.mkdir(exist_ok=True)
    files.save(target, data)


def check_names(columns: Columns) -> None:
    """Refuses too many columns, and names that Spark, which ignores case, could not tell apart."""
    row = StructType(columns)
    if limits.is_deeper(row, limits.DEPTH + 1, types.members):
        raise InvalidInput(_TOO_DEEP)
    structs = [of.fields for of in types.walk(row) if isinstance(of, StructType)]
    if max(map(len, structs)) > limits.COLUMNS or sum(map(len, structs)) > limits.FIELDS:
        raise InvalidInput(
            f"A log has at most {limits.COLUMNS:,} columns, as many fields in one object, and "
            f"{limits.FIELDS:,} in all. Leave some out, or give an object the type string."
        )
    check_reserved(columns, "Rename yours.")
    for fields in structs:
        _check_distinct(fields)


def check_reserved(columns: Columns, fix: str) -> None:
    """Refuses the names of the metadata columns. `fix` may mention the column as `{name}`."""
    for name in columns:
        if name.lower() in types.META_COLUMNS:
            problem = f"Every log has a column {name.lower()!r} of its own."
            raise InvalidInput(f"{problem} {fix.format(name=name)}")


def parse_type(text: str) -> Type:
    """Parses a type as `str` spells it, in any letter case and with any spaces."""
    tokens = _TOKEN.findall(text)[::-1]
    try:
        parsed = _take_type(tokens, 0)
        if not tokens:
            return parsed
    except (ValueError, IndexError):
        pass
    raise InvalidInput(f"{text[:200]!r} is not a type. Use {_TYPES}.")


def _take_type(tokens: list[str], depth: int) -> Type:
    if depth > limits.DEPTH:
        raise InvalidInput(_TOO_DEEP)
    word = tokens.pop().lower()
    if word == "decimal":
        precision, scale = int(_after("(", tokens).pop()), int(_after(",", tokens).pop())
        _after(")", tokens)
        if not (scale <= precision and 1 <= precision <= MAX_PRECISION):
            raise InvalidInput(
                f"decimal({precision},{scale}) is not a type. Give 1 to {MAX_PRECISION} digits "
                "in all, then how many of them follow the point."
            )
        return DecimalType(precision, scale)
    if word == "array":
        element = _take_type(_after("<", tokens), depth + 1)
        _after(">", tokens)
        return ArrayType(element)
    if word == "struct":
        fields: Columns = {}
        while not fields or tokens[-1] == ",":
            name = _after("," if fields else "<", tokens).pop()
            name = name[1:-1].replace("``", "`") if name.startswith("`") else name
            if name in fields:
                raise ValueError(name)
            fields[name] = _take_type(_after(":", tokens), depth + 1)
        _after(">", tokens)
        return StructType(fields)
    return Scalar(word)


def _after(expected: str, tokens: list[str]) -> list[str]:
    if tokens.pop() != expected:
        raise ValueError(expected)
    return tokens


def _columns(document: dict[str, object]) -> Columns:
    version, table = document.get("format"), document.get("columns")
    if isinstance(version, int):
        formats.check("It", version, FORMAT)
    if version != FORMAT or not isinstance(table, dict) or len(document) != 2:
        raise InvalidInput(f"Expected `format = {FORMAT}`, then [columns], and nothing else.")
    columns = {name: _entry(name, value) for name, value in table.items()}
    check_names(columns)
    return columns


def _entry(name: str, value: object) -> Type:
    if isinstance(value, dict) and value:
        return StructType({key: _entry(f"{name}.{key}", item) for key, item in value.items()})
    try:
        return parse_type(str(value))
    except InvalidInput as error:
        raise InvalidInput(f"Column {name!r}: {error}") from None


def _lines(columns: Columns, prefix: str = "") -> Iterator[str]:
    """Nested fields become dotted keys, which keep the columns' order as sub-tables would not."""
    for name, of in columns.items():
        if isinstance(of, StructType):
            key = tomli_w.dumps({name: 0}).removesuffix(" = 0\n")
            yield from _lines(of.fields, f"{prefix}{key}.")
        else:
            yield prefix + tomli_w.dumps({name: str(of)})


def _check_distinct(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not name or re.search(r"[\0\ud800-\udfff]", name):
            raise InvalidInput(f"{name!r} cannot name a column. Rename it.")
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise InvalidInput(
                f"Columns {other!r} and {name!r} differ only in letter case, which SQL ignores. "
                "Rename one."
            )
