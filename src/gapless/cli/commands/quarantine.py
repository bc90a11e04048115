"""The commands `gapless quarantine list`, `show`, `release` and `discard`."""

from __future__ import annotations

from base64 import b64encode
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gapless.cli.app import (
    OPERATE,
    AsJson,
    ProjectionName,
    app,
    err,
    open_project,
    out,
    parse_position,
)
from gapless.cli.printing import print_json, print_table
from gapless.errors import InvalidInput, counted, printable

if TYPE_CHECKING:
    from gapless.tables.models.quarantine import Entry, State

quarantine = typer.Typer(
    no_args_is_help=True,
    help="See and settle events that a table lacks.",
    epilog="Example: gapless quarantine list revenue",
)
app.add_typer(quarantine, name="quarantine", rich_help_panel=OPERATE)

Places = Annotated[list[str] | None, typer.Argument(metavar="[LOG:]PARTITION:POSITION")]
Stream = Annotated[str | None, typer.Option(help="The events of this stream.")]
Reason = Annotated[str | None, typer.Option(help="The events whose reason contains this.")]
Everything = Annotated[bool, typer.Option("--all", help="Every event.")]


@quarantine.command("list", epilog="Example: gapless quarantine list revenue --stream order-17")
def list_(
    name: ProjectionName, stream: Stream = None, reason: Reason = None, as_json: AsJson = False
) -> None:
    """List a projection's held, bad, parked, released and discarded events."""
    entries = _chosen(_entries(name), None, stream, reason)
    has_logs = len({entry.log for entry in entries}) > 1
    if as_json:
        print_json(list(map(_described, entries)))
    elif entries:
        rows = [
            (f"{e.log}:" * has_logs + e.place, e.state, e.event.stream, e.event.version, e.reason)
            for e in entries
        ]
        print_table(("event", "state", "stream", "version", "reason"), rows)
    else:
        err.print(f"There is no such event in the quarantine of {name}.")


@quarantine.command(epilog="Example: gapless quarantine show revenue 2:17")
def show(
    name: ProjectionName,
    place: Annotated[str, typer.Argument(metavar="[LOG:]PARTITION:POSITION")],
    as_json: AsJson = False,
) -> None:
    """Show one event: its position, its bytes and the reason."""
    entry = _chosen(_entries(name), [place], None, None)[0]
    described = _described(entry)
    if as_json:
        return print_json(described)
    del described["payload_base64"]
    for key, value in described.items():
        out.print(f"{key:<16}{printable(str(value))}")
    return out.print(f"{'payload':<16}{repr(entry.event.payload)[2:-1]}")


@quarantine.command(epilog="Example: gapless quarantine release revenue --all")
def release(
    name: ProjectionName,
    places: Places = None,
    stream: Stream = None,
    reason: Reason = None,
    everything: Everything = False,
) -> None:
    """Have the projector try bad events again. Those parked behind them follow, in order."""
    from gapless.tables.models.quarantine import State

    count = _settle(name, State.RELEASED, places, stream, reason, everything)
    err.print(f"Released {counted(count, 'event')} for the projector's next batch.")


@quarantine.command(epilog="Example: gapless quarantine discard revenue 2:17")
def discard(
    name: ProjectionName,
    places: Places = None,
    stream: Stream = None,
    reason: Reason = None,
    everything: Everything = False,
) -> None:
    """Leave bad events out of this table for good. Those parked behind them go on."""
    from gapless.tables.models.quarantine import State

    count = _settle(name, State.DISCARDED, places, stream, reason, everything)
    err.print(f"Discarded {counted(count, 'event')} from {name}. The log is unchanged.")


def _settle(
    name: str,
    state: State,
    places: list[str] | None,
    stream: str | None,
    reason: str | None,
    everything: bool,
) -> int:
    if not (places or stream or reason or everything):
        raise InvalidInput("Name events as PARTITION:POSITION, or by --stream, --reason or --all.")
    with open_project() as project, project.models.changing(name) as live:
        quarantine = project.models.quarantine(live)
        chosen = _chosen(quarantine.entries(), places, stream, reason)
        return quarantine.settle(chosen, state, are_named=bool(places))


def _entries(name: str) -> list[Entry]:
    with open_project() as project:
        return project.models.quarantine(project.models.get(name)).entries()


def _chosen(
    entries: list[Entry], places: list[str] | None, stream: str | None, reason: str | None
) -> list[Entry]:
    wanted = {_named(entries, place) for place in places or ()}
    return [
        entry
        for entry in entries
        if (not wanted or (entry.log, entry.place) in wanted)
        and stream in (None, entry.event.stream)
        and (reason or "") in entry.reason
    ]


def _named(entries: list[Entry], place: str) -> tuple[str, str]:
    """The log and the place of the one entry that an argument means."""
    log, _, rest = place.partition(":") if place.count(":") == 2 else ("", "", place)
    partition, position = parse_position(rest)
    own = {(entry.log, entry.place) for entry in entries if log in ("", entry.log)}
    found = sorted(each for each in own if each[1] == f"{partition}:{position}")
    if len(found) > 1:
        names = " or ".join(map(":".join, found))
        raise InvalidInput(f"Several logs have an event {place} here. Name it as {names}.")
    if not found:
        following, hint = f"{partition}:{position + 1}", ""
        if any(each[1] == following for each in own):
            hint = f" If {position} is an offset, you mean {following}: positions count from 1."
        raise InvalidInput(
            f"Event {place} is not in this quarantine.{hint} `gapless quarantine list` shows all."
        )
    return found[0]


def _described(entry: Entry) -> dict[str, Any]:
    from gapless.core.events import from_micros

    event = entry.event
    fields = ("partition", "position", "stream", "version", "id", "type", "schema_version")
    return {
        "state": entry.state.value,
        "reason": entry.reason,
        "log": entry.log,
        **{name: getattr(event, name) for name in fields},
        "time": from_micros(event.time).isoformat(),
        "payload_base64": b64encode(event.payload).decode(),
    }
