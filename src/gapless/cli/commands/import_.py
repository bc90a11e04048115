"""Implements `gapless import`."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gapless.cli.app import BUILD, app, err, open_project, out
from gapless.errors import InvalidInput
from gapless.schema.types import Columns, StructType

if TYPE_CHECKING:
    from gapless.connectors.importer import ImportReport

_QUIET_ROWS = 100_000
_OBJECTS_PER_COLLECTION = 50_000  # rows hold no cycles, and looking for some takes a seventh
_EXAMPLE = "Example: gapless import 'exports/*.csv.gz' --log sales --stream InvoiceNo"
_PATHS = "CSV, TSV, JSON or Parquet, gzipped or not. Spark reads a folder, a glob or several."


def _panel(title: str) -> Callable[..., Any]:
    def option(help: str, metavar: str | None = None, *names: str) -> Any:
        return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=title)

    return option


_event, _value, _time, _file, _again = map(
    _panel, ("Events", "Values", "Times", "The file", "Importing again")
)
_Text = str | None
_Texts = list[str] | None


@app.command("import", rich_help_panel=BUILD, epilog=_EXAMPLE)
def import_(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(help=_PATHS, metavar="PATH...")],
    log: Annotated[str, _event("The log to append to. It is made if it is new.", "NAME")],
    stream: Annotated[
        _Text, _event("The column, or dotted path, that names the stream.", "COL")
    ] = None,
    type: Annotated[_Text, _event("The column with the event's type.", "COL")] = None,
    time: Annotated[_Text, _event("The column with the event's time.", "COL")] = None,
    id: Annotated[_Text, _event("The column with a unique id.", "COL")] = None,
    dry_run: Annotated[bool, _event("Check and report; store nothing.", None, "--dry-run")] = False,
    null: Annotated[_Texts, _value("Text that means no value. Repeatable.", "TEXT")] = None,
    column: Annotated[_Texts, _value("A column's type. Repeatable.", "COL=TYPE")] = None,
    rename: Annotated[_Texts, _value("A column's name in the log. Repeatable.", "OLD=NEW")] = None,
    decimal: Annotated[Literal[".", ","] | None, _value("The decimal mark.")] = None,
    trim: Annotated[bool, _value("Remove spaces around text.", None, "--trim")] = False,
    date_order: Annotated[Literal["dmy", "mdy"] | None, _time("Day or month first.")] = None,
    date_format: Annotated[_Text, _time("One more spelling, such as %Y%m%d.", "FORMAT")] = None,
    timezone: Annotated[str, _time("The zone of times that name none.", "ZONE")] = "UTC",
    repeated_hour: Annotated[
        Literal["first", "second"] | None, _time("Which is meant when clocks go back.")
    ] = None,
    time_unit: Annotated[
        Literal["s", "ms", "us", "ns", "spreadsheet"] | None, _time("For times that are numbers.")
    ] = None,
    format: Annotated[
        Literal["csv", "tsv", "jsonl", "parquet"] | None, _file("The kind of file.")
    ] = None,
    encoding: Annotated[_Text, _file("Such as windows-1250.", "NAME")] = None,
    delimiter: Annotated[_Text, _file("One character, or the word tab.", "CHAR")] = None,
    no_quotes: Annotated[bool, _file("Quotes are plain text.", None, "--no-quotes")] = False,
    header_line: Annotated[int | None, _file("The line with the column names.", "N")] = None,
    footer_rows: Annotated[int | None, _file("Rows to leave out at the end.", "N")] = None,
    file_id: Annotated[_Text, _again("Tells this file from one that starts alike.", "NAME")] = None,
    skip_changed: Annotated[
        bool, _again("Skip rows that are stored with other content.", None, "--skip-changed")
    ] = False,
) -> None:
    """Append the rows of files to a log as events, in file order, each once."""
    from gapless.connectors.importer import ImportOptions, import_file, listing
    from gapless.schema.log_schema import parse_type

    given: dict[str, Any] = dict(context.params)
    given["delimiter"] = "\t" if delimiter in ("tab", r"\t") else delimiter
    options = ImportOptions(
        **{each.name: given[each.name] for each in fields(ImportOptions) if each.name in given},
        columns={name: parse_type(of) for name, of in _pairs(column, "--column", "COL=TYPE")},
        renames=dict(_pairs(rename, "--rename", "OLD=NEW")),
        nulls=frozenset(null or ()),
        quotes=not no_quotes,
    )
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    with open_project() as project, _progress() as progress:
        if listing.is_one_file(paths):
            report = import_file(project, paths[0], options, progress)
        else:
            from gapless.connectors.importer.many import import_files

            report = import_files(project, paths, options, progress)
    for note in report.notes:
        err.print(f"note: {note}")
    _print_schema(report, f"Columns of {log}" if dry_run else f"Saved in schemas/{log}.toml")
    out.print(_summary(report, log, dry_run))


def _pairs(texts: list[str] | None, option: str, form: str) -> Iterator[tuple[str, str]]:
    for text in texts or ():
        name, _, value = text.rpartition("=")
        if not (name and value):
            raise InvalidInput(f"{option} cannot take {text!r}. Write {option} {form}.")
        yield name, value


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """Shows a progress bar on a terminal, and elsewhere prints a line now and then."""
    from rich.progress import MofNCompleteColumn, Progress

    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=err,
        transient=True,
        disable=not err.is_terminal,
    )
    tasks: dict[str, Any] = {}
    printed: dict[str, int] = {}

    def update(stage: str, done: int, total: int | None) -> None:
        if stage not in tasks:
            for task in tasks.values():
                bar.update(task, visible=False)
            tasks[stage] = bar.add_task(stage, total=total)
        bar.update(tasks[stage], completed=done)
        if bar.disable and (done - printed.get(stage, 0) >= _QUIET_ROWS or done == total):
            if printed.get(stage) != done:
                err.print(f"{stage}: {done:,}{f' of {total:,}' if total else ''} rows")
            printed[stage] = done

    with bar:
        yield update


def _print_schema(report: "ImportReport", title: str) -> None:
    before = dict(_flatten(report.previous or {}))
    changes = {name: of for name, of in _flatten(report.columns) if before.get(name) != of}
    if changes:
        out.print(f"{title}:")
    for name, of in changes.items():
        was = f"  (was {before[name]})" if name in before else "  (new)" if before else ""
        out.print(f"  {name:<{max(map(len, changes))}}  {of}{was}")


def _flatten(columns: Columns, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, of in columns.items():
        if isinstance(of, StructType):
            yield from _flatten(of.fields, f"{prefix}{name}.")
        else:
            yield prefix + name, str(of)


def _summary(report: "ImportReport", log: str, dry_run: bool) -> str:
    skipped = {
        "already stored": report.known,
        "stored with other content": report.changed,
        "repeated": report.repeated,
    }
    reasons = ", ".join(f"{count:,} {why}" for why, count in skipped.items() if count)
    return (
        f"{'Would import' if dry_run else 'Imported'} {report.added:,} of {report.rows:,} rows "
        f"into {log}{f' ({reasons})' if reasons else ''}."
    )
