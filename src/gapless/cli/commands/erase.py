"""`gapless erase`."""

from typing import Annotated

import typer
from msgspec.structs import asdict
from rich.console import Console

from gapless.cli.app import OPERATE, AsJson, app, err, open_project, out
from gapless.cli.confirming import Yes, confirm
from gapless.cli.printing import print_json
from gapless.errors import counted, printable
from gapless.ops.erasure.report import ErasureReport, Place


@app.command(
    rich_help_panel=OPERATE,
    epilog="Example: gapless erase orders --stream customer-7 --field address",
)
def erase(
    log: Annotated[str, typer.Argument(help="A log. Alone, it finishes and checks its erasures.")],
    streams: Annotated[
        list[str] | None, typer.Option("--stream", help="This stream's events. Repeatable.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="The events that meet this Spark SQL.")
    ] = None,
    fields: Annotated[
        list[str] | None,
        typer.Option("--field", help="Only this field, such as address.street. Repeatable."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it touches.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase events or fields from the store, Kafka, tables and sinks, and check each place."""
    from gapless.ops.erasure.erase import carry_out, plan
    from gapless.ops.erasure.selection import select

    with open_project() as project:
        selection = select(project, log, streams or (), where, fields or ())
        report = plan(project, selection)
        if not (dry_run and as_json):
            _print_plan(report, out if dry_run else err, is_selected=bool(streams or where))
        if not dry_run:
            if report.places:
                confirm("This cannot be undone. Erase?", yes or not report.events)
            report = carry_out(project, selection)
    if as_json:
        print_json({"complete": not dry_run and report.is_complete, **asdict(report)})
    elif not dry_run:
        _print_result(report)
    raise typer.Exit(0 if dry_run or report.is_complete else 1)


def _print_plan(report: ErasureReport, console: Console, is_selected: bool) -> None:
    what = f"{', '.join(report.fields)} in " * bool(report.fields) + counted(report.events, "event")
    if report.events:
        console.print(printable(f"This erases {what} of {report.log}."))
    elif is_selected:
        console.print("No event matches that is not already erased.")
    for place in report.places:
        console.print(f"  {place}: {place.note}")
    for warning in report.warnings:
        console.print(printable(f"warning: {warning}"))


def _print_result(report: ErasureReport) -> None:
    if not report.places:
        return out.print(f"Nothing in {report.log} is erased.")
    for place in report.places:
        out.print(printable(f"{place}: {_verdict(place)} {place.note}".rstrip()))
    out.print("\nOut of reach:")
    for each in report.out_of_reach:
        out.print(f"  {each.what}: {each.advice}")
    if report.is_complete:
        return out.print(f"\nEvery erasure in {report.log} is complete.")
    return out.print(
        f"\nThe erasure is unfinished. Fix the above, and run `gapless erase {report.log}`."
    )


def _verdict(place: Place) -> str:
    return "not checked." if place.left is None else "NOT ERASED." if place.left else "clean."
