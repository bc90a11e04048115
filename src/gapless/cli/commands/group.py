"""`gapless group pause`, `resume` and `paused`."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from gapless.cli.app import OPERATE, GroupId, app, err, open_project, out, parse_duration
from gapless.errors import GaplessError, InvalidInput, did_you_mean

if TYPE_CHECKING:
    from gapless.client.consumer.group import Group
    from gapless.client.consumer.group_pauses import GroupPauses
    from gapless.tables.context import ProjectContext

group = typer.Typer(
    no_args_is_help=True,
    help="Pause and resume every consumer of a group.",
    epilog="Example: gapless group pause mailer",
)
app.add_typer(group, name="group", rich_help_panel=OPERATE)

Only = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only this log or topic. Repeatable.")
]
_POLL_SECONDS = 0.2


@group.command(epilog="Example: gapless group pause mailer --only orders")
def pause(
    name: GroupId,
    only: Only = None,
    new: Annotated[
        bool, typer.Option("--new", help="Accept a group, log or topic that it has yet to read.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for its members to stop.")
    ] = "60s",
) -> None:
    """Pause a group's consumers, and those that join it, until it is resumed."""
    from gapless.client.consumer.group_pauses import EVERYTHING

    seconds = parse_duration("--timeout", timeout)
    with _opened(name) as (project, members, group_pauses):
        if not new:
            _require_known(members, only or (), project.settings.topic, " Or pass --new.")
        since = group_pauses.pause(only or [EVERYTHING])
        topics = {topic for each in only or () for topic in (each, project.settings.topic(each))}
        _await_stop(members, topics, since, seconds)
    scope = f" for {', '.join(only)}" if only else ""
    err.print(f"Group {name} is paused{scope}, and its members have stopped.")


@group.command(epilog="Example: gapless group resume mailer")
def resume(name: GroupId, only: Only = None) -> None:
    """Resume a paused group."""
    from gapless.client.consumer.group_pauses import EVERYTHING

    with _opened(name) as (project, members, group_pauses):
        paused = group_pauses.paused().keys()
        if only and EVERYTHING in paused:
            raise InvalidInput(f"All of group {name} is paused. Resume it without --only.")
        if not (chosen := paused & set(only or paused)):
            _require_known(members, only or (), project.settings.topic)
        group_pauses.resume(chosen)
    err.print(f"Group {name} is resumed." if chosen else f"Group {name} has no such pause.")


@group.command(epilog="Example: gapless group paused mailer")
def paused(name: GroupId) -> None:
    """Print the logs and topics that a group is paused for, or * for all."""
    with _opened(name) as (project, members, group_pauses):
        if not (pauses := group_pauses.paused()):
            _require_known(members, (), project.settings.topic)
    for each in sorted(pauses):
        out.print(each)


@contextmanager
def _opened(name: str) -> Iterator[tuple["ProjectContext", "Group", "GroupPauses"]]:
    from gapless.client.consumer.group import Group
    from gapless.client.consumer.group_pauses import GroupPauses

    with (
        open_project() as project,
        closing(GroupPauses(project.kafka, name)) as group_pauses,
        closing(Group(project.kafka, name)) as members,
    ):
        yield project, members, group_pauses


def _require_known(
    members: "Group", names: Collection[str], topic_of: Callable[[str], str], otherwise: str = ""
) -> None:
    if not (topics := members.topics()) and members.name not in (groups := members.all_names()):
        hint = did_you_mean(members.name, groups)
        hint = hint if len(hint) < 300 else "Check its id."  # a cluster may have thousands
        raise InvalidInput(f"Kafka knows no group {members.name!r}. {hint}{otherwise}")
    for name in names:
        if topics and not topics & {name, topic_of(name)}:
            hint = did_you_mean(name, sorted(topics))
            raise InvalidInput(f"Group {members.name} does not read {name!r}. {hint}{otherwise}")


def _await_stop(members: "Group", topics: Collection[str], since: float, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (awaited := members.unconfirmed(topics, since)) != []:
        if time.monotonic() >= deadline:
            who = "a group that is rebalancing" if awaited is None else ", ".join(awaited[:5])
            raise GaplessError(
                f"The pause is stored, but after {seconds:g} s there is no word from {who}. A "
                "handler may still be busy, a partition held from its start, or a member dead or "
                "not Gapless's. Run this again to wait longer."
            )
        time.sleep(_POLL_SECONDS)
