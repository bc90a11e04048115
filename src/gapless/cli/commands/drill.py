"""`gapless drill`."""

from typing import Annotated

import typer
from msgspec.structs import asdict
from rich.table import Table
from rich.text import Text

from gapless.cli.app import DEVELOP, AsJson, app, err, out
from gapless.cli.printing import print_json
from gapless.ops import drills
from gapless.ops.drills.kit.report import DrillReport
from gapless.ops.drills.kit.stage import Stage


@app.command(rich_help_panel=DEVELOP, epilog="Example: gapless drill leader-loss")
def drill(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(drills.names())}.")],
    as_json: AsJson = False,
) -> None:
    """Stage a failure on a throw-away cluster, for a hand-made set-up and for Gapless."""
    with Stage() as stage:
        report = drills.run(name, stage)
    if as_json:
        verdict = {"drill": name, "passed": not report.objections, "objections": report.objections}
        print_json(verdict | asdict(report))
    else:
        _print(report)
    for objection in report.objections:
        err.print(objection)
    if report.objections:
        raise typer.Exit(1)
    err.print("Passed: the fault happened, it damaged the hand-made set-up, and not Gapless.")


def _print(report: DrillReport) -> None:
    out.print(report.fault)
    for fact in report.proof:
        out.print(f"  {'seen' if fact.holds else 'NOT SEEN'}: {fact.claim}")
    sides = [*report.hand_made, *report.gapless]
    others = list(dict.fromkeys(heading for side in sides for heading in side.other))
    table = Table(f"of {report.acknowledged:,} events", box=None, pad_edge=False)
    for heading in ("lost", "repeated", "misordered", *others, "re-read", "recovery"):
        table.add_column(heading, justify="right")
    for side in sides:
        damage = (side.lost, side.repeated, side.misordered, *map(side.other.get, others))
        table.add_row(
            side.name,
            *(Text(_number(count), style="red" if count else "") for count in damage),
            _number(side.reread),
            "-" if side.recovery_seconds is None else f"{side.recovery_seconds:.1f} s",
        )
    out.print()
    out.print(table)


def _number(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"
