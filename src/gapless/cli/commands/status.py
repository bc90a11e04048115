"""`gapless status`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import typer
from msgspec.structs import asdict

from gapless.cli.app import OPERATE, AsJson, app, open_project, out
from gapless.cli.printing import print_json, print_table
from gapless.errors import GaplessError

if TYPE_CHECKING:
    from gapless.ops.checks import Check
    from gapless.ops.status import Lag, ProjectionStatus, ProjectStatus


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless status --json")
def status(as_json: AsJson = False) -> None:
    """Show how far each log, projection, source and sink is behind, and what is held."""
    from gapless.ops.audit import verdicts
    from gapless.ops.source_advice import advised
    from gapless.ops.status import status
    from gapless.ops.stopped import brokers, stopped

    with open_project() as project:
        found = advised(project, status(project))
        notices = [str(each) for each in [stopped(project, found)] if each]
        audited = [] if as_json else verdicts.latest(project)
        try:
            brokers(project)
        except GaplessError as error:
            notices.insert(0, f"Kafka is unavailable. {error}")
    if as_json:
        print_json({"healthy": found.is_healthy, **asdict(found), "not_running": notices})
    else:
        _print(found)
        if names := " ".join(each.name for each in audited if each.part.differs):
            out.print(f"\nThe last audit found differences. Run `gapless audit {names} --repair`.")
        for notice in notices:
            out.print(f"\n{notice}")
    raise typer.Exit(0 if found.is_healthy else 1)


def _print(found: ProjectStatus) -> None:
    if found.logs:
        print_table(
            ("log", "state", "events", "behind", "for"),
            [(log.name, log.state, log.events, *_lag(log.lag)) for log in found.logs],
        )
        out.print()
    if found.projections:
        titles = ("projection", "state", "events", "behind", "for", "quarantined", "saved", "reads")
        print_table(titles, list(map(_row, found.projections)))
    else:
        out.print("There are no projections yet. Write a SELECT in projections/NAME.sql.")
    for kind, flows in (("source", found.sources), ("sink", found.sinks)):
        if flows:
            out.print()
            print_table(
                (kind, "state", "events", "behind"),
                [(f.name, f.state, f.events, "?" if f.lag is None else f.lag) for f in flows],
            )
    for each in (each for each in found.projections if each.skipped):
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in each.skipped.items())
        out.print(f"\n{each.name} has skipped records ({counts}).")
    for parts in (found.logs, found.projections, found.sources, found.sinks):
        for line in {line: None for part in parts for line in part.advice}:
            out.print(f"\n{', '.join(part.name for part in parts if line in part.advice)}: {line}")
    if found.orphans:
        out.print(
            f"\nThese tables have no projection, and are not updated: {', '.join(found.orphans)}. "
            "Use `gapless drop table NAME` or `gapless rename NAME NEW`."
        )
    for each in found.projections:
        if each.check and each.check.sample:
            _print_rows(each.name, each.check)


def _print_rows(name: str, check: Check) -> None:
    from gapless.cli.results import as_table
    from gapless.tables.query import Result

    out.print(f"\nThe rows of {name}:")
    rows = (list(row.values()) for row in check.sample)
    for line in as_table(Result(list(check.sample[0]), rows)):
        out.print(line)
    if (more := check.rows - len(check.sample)) > 0:
        out.print(f"and {more:,} more, which `gapless query` shows.")


def _row(table: ProjectionStatus) -> tuple[int | str, ...]:
    state = table.state + ", rebuilding" * table.is_rebuilding
    if table.check:
        state += ", check fails" if table.check.rows else ", check passes"
    counts = (table.applied, *_lag(table.lag), table.quarantined, table.state_entries)
    return table.name, state, *counts, ", ".join([*table.reads, *table.tables])


def _lag(lag: Lag | None) -> tuple[int | str, str]:
    if lag is None:
        return "?", "?"
    return lag.events, f"{lag.seconds:,.1f} s" if lag.events else "-"
