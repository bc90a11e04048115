"""Formats a result as a table, CSV or JSON. No value is rounded, truncated or read as markup."""

from collections.abc import Iterator

from gapless.cli.printing import aligned
from gapless.errors import InvalidInput
from gapless.tables.query.reading import Result
from gapless.tables.query.text import CONTROLS, csv_line, is_number, json_text, plain_text


def escaped(text: str) -> str:
    """Escapes only what a terminal would act on, so joined emoji and the like stay intact."""
    return CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def as_table(result: Result) -> Iterator[str]:
    """Aligned columns. Unlike the other formats, it holds all rows in memory."""
    rows = list(result.rows)
    heading = [escaped(name) for name in result.columns]
    cells = [["NULL" if v is None else escaped(plain_text(v)) for v in row] for row in rows]
    numeric = [any(is_number(row[index]) for row in rows) for index in range(len(heading))]
    yield from aligned([heading, *cells], numeric)


def as_csv(result: Result) -> Iterator[str]:
    yield csv_line(result.columns)
    yield from map(csv_line, result.rows)


def as_json(result: Result) -> Iterator[str]:
    """An array of objects, one a line. Decimals are numbers with all their digits."""
    if repeated := [name for name in result.columns if result.columns.count(name) > 1]:
        raise InvalidInput(f"Two columns are named {repeated[0]!r}. Rename one of them with AS.")
    names, pending = [json_text(name) for name in result.columns], None
    yield "["
    for row in result.rows:
        if pending:
            yield pending + ","
        members = (f"{name}: {json_text(value)}" for name, value in zip(names, row, strict=True))
        pending = "  {" + ", ".join(members) + "}"
    if pending:
        yield pending
    yield "]"
