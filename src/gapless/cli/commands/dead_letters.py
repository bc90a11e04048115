"""`gapless dead-letters list`, `redrive` and `purge`."""

import json
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from gapless.cli.app import OPERATE, AsJson, GroupId, app, err, open_project, out, parse_duration
from gapless.cli.confirming import Yes, confirm
from gapless.errors import InvalidInput, counted

if TYPE_CHECKING:
    from gapless.client.consumer.dead_letters import FailedRecord
    from gapless.client.consumer.retry_topics import RetryTopics

dead_letters = typer.Typer(
    no_args_is_help=True,
    help="List, redrive and purge the records that a group's handler gave up on.",
    epilog="Example: gapless dead-letters list mailer",
)
app.add_typer(dead_letters, name="dead-letters", rich_help_panel=OPERATE)

Ids = Annotated[list[int] | None, typer.Option("--id", help="Only this dead letter. Repeatable.")]
Topic = Annotated[str | None, typer.Option(help="Only records of this topic.")]
Key = Annotated[str | None, typer.Option(help="Only records with this key.")]
Error = Annotated[str | None, typer.Option(help="Only errors that contain this, in any case.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only print them.")]
Since = Annotated[str | None, typer.Option(help="Only failures this recent: 30m, 2h, 1d.")]


@dead_letters.command("list", epilog="Example: gapless dead-letters list mailer --since 2h --json")
def list_(
    group: GroupId,
    id: Ids = None,
    topic: Topic = None,
    key: Key = None,
    error: Error = None,
    since: Since = None,
    as_json: AsJson = False,
) -> None:
    """Print the dead letters that have not been redriven, oldest first, one a line."""
    from gapless.client.consumer.retry_topics import RetryTopics

    with open_project() as project:
        count = 0
        for dead in _choose(RetryTopics(project.kafka, group), id, topic, key, error, since):
            out.print(_as_json(dead) if as_json else _as_line(dead))
            count += 1
    err.print(f"Dead letters: {count:,}.")


@dead_letters.command(epilog="Example: gapless dead-letters redrive mailer --error SMTP --dry-run")
def redrive(
    group: GroupId,
    id: Ids = None,
    topic: Topic = None,
    key: Key = None,
    error: Error = None,
    since: Since = None,
    dry_run: DryRun = False,
) -> None:
    """Hand dead letters to their group's handler again. No other group sees them."""
    from gapless.client.consumer.retry_topics import RetryTopics

    with open_project() as project, closing(RetryTopics(project.kafka, group)) as retry_topics:
        count = 0
        for dead in _choose(retry_topics, id, topic, key, error, since):
            if not dry_run:
                retry_topics.send_to_redrive(dead)
            out.print(_as_line(dead))
            count += 1
    if id and not count:
        raise _none_matches(group)
    err.print(f"{'Would redrive' if dry_run else 'Redriven'}: {count:,}.")


@dead_letters.command(epilog="Example: gapless dead-letters purge mailer --id 17")
def purge(
    group: GroupId,
    id: Ids = None,
    topic: Topic = None,
    key: Key = None,
    error: Error = None,
    since: Since = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Delete dead letters for good. The others keep their ids."""
    from gapless.client.consumer.retry_topics import RetryTopics

    with open_project() as project, closing(RetryTopics(project.kafka, group)) as retry_topics:
        chosen = set()
        for dead in _choose(retry_topics, id, topic, key, error, since):
            out.print(_as_line(dead))
            chosen.add(dead.offset)
        if id and not chosen:
            raise _none_matches(group)
        if chosen and not dry_run:
            confirm(f"Delete {counted(len(chosen), 'dead letter')} for good?", yes)
            retry_topics.rewrite(retry_topics.dead, lambda f: None if f.offset in chosen else f)
    err.print(f"{'Would purge' if dry_run else 'Purged'}: {len(chosen):,}.")


def _none_matches(group: str) -> InvalidInput:
    return InvalidInput(f"No dead letter matches. See `gapless dead-letters list {group}`.")


def _choose(
    retry_topics: "RetryTopics",
    ids: list[int] | None,
    topic: str | None,
    key: str | None,
    error: str | None,
    since: str | None,
) -> Iterator["FailedRecord"]:
    oldest = time.time() - parse_duration("--since", since) if since else 0
    return (
        dead
        for dead in retry_topics.dead_letters()
        if (not ids or dead.offset in ids)
        and topic in (None, dead.failure.topic)
        and (key is None or dead.original.key() == key.encode())
        and (error or "").lower() in dead.failure.error.lower()
        and dead.failure.failed_at >= oldest
    )


def _as_line(dead: "FailedRecord") -> str:
    failure, original = dead.failure, dead.original
    kind = dict(original.headers() or ()).get("ce_type")
    return (
        f"{dead.offset}  {_when(dead)}  {failure.topic} {failure.partition}:{failure.offset}  "
        f"key {original.key()!r:.60}  {f'type {kind!r:.60}  ' if kind else ''}"
        f"value {original.value()!r:.80}  {failure.attempts} attempts  {failure.error!r:.200}"
    )


def _as_json(dead: "FailedRecord") -> str:
    failure, original = dead.failure, dead.original
    named = ("topic", "partition", "offset", "attempts", "error")
    return json.dumps(
        {"id": dead.offset, "failed_at": _when(dead)}
        | {name: getattr(failure, name) for name in named}
        | {
            "key_base64": _base64(original.key()),
            "value_base64": _base64(original.value()),
            "headers_base64": [[name, _base64(data)] for name, data in original.headers() or ()],
        }
    )


def _when(dead: "FailedRecord") -> str:
    return datetime.fromtimestamp(dead.failure.failed_at, UTC).isoformat(timespec="seconds")


def _base64(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()
