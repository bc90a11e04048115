"""`gapless republish` and `gapless recover`."""

from contextlib import closing, suppress
from functools import partial
from typing import Annotated

import typer

from gapless.cli.app import OPERATE, app, err, open_project, out, parse_position
from gapless.core.settings import check_name
from gapless.errors import Denied, InvalidInput, counted

Log = Annotated[str, typer.Argument(help="A log.")]


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless republish sales --from 2:1500")
def republish(
    log: Log,
    starts: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="PARTITION:POSITION",
            help="Only this partition, from here on. Repeatable.",
        ),
    ] = None,
) -> None:
    """Have the relay publish a log again, as for a reader whose records have expired."""
    from gapless.store.relay.republish import republish

    with open_project() as project:
        heads = project.store.heads(log)
        first = dict(map(parse_position, starts)) if starts else dict.fromkeys(heads, 1)
        for partition, position in first.items():
            if starts and not (partition in heads and position <= heads[partition].position):
                last = ", ".join(f"{p}:{head.position}" for p, head in heads.items())
                raise InvalidInput(f"{log} has no event {partition}:{position}. It ends at {last}.")
        republish(project.store, log, first)
    events = sum(heads[partition].position - position + 1 for partition, position in first.items())
    err.print(f"The relay publishes {counted(events, 'event')} again, now or when it next runs.")


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless recover sales")
def recover(
    log: Log,
    accept: Annotated[
        bool,
        typer.Option(
            "--accept-loss", help="Accept the loss, and start the topic over without the events."
        ),
    ] = False,
    adopt_topic: Annotated[
        bool,
        typer.Option(
            "--adopt-topic",
            help="Adopt the topic's events as this log's, when this store replaces a lost one.",
        ),
    ] = False,
) -> None:
    """After a store was restored from an older backup, recover its lost events from Kafka."""
    from gapless.kafka.log_topic import LogTopic
    from gapless.ops.erasure.storing import reapply
    from gapless.store.relay.claim import adopt
    from gapless.store.relay.recovery import accept_loss, restore_from_kafka
    from gapless.tables.models import rewinds
    from gapless.tables.projections import definitions

    check_name("log", log)
    with (
        open_project() as project,
        closing(LogTopic(project.kafka, project.settings.topic(log))) as topic,
    ):
        if adopt_topic:
            adopt(project.store, log, topic, project.settings.log(log))
        lost_file = project.root / f"{project.store.log(log).name}.lost.jsonl"
        tables, defined = [], definitions.load(project.root, project.settings).names
        with suppress(Denied):  # projectors report what they find for themselves
            tables = rewinds.tables_of(project.store, log, project.models, defined)
        report = partial(rewinds.report, project.store, tables, log)
        has_erased = reapply(project, log, topic)
        if accept:
            recovered = accept_loss(project.store, log, topic, report, lost_file)
        else:
            recovered = restore_from_kafka(project.store, log, topic, report)
        has_erased |= reapply(project, log, topic)  # for the events that were taken back
    if has_erased:
        out.print(f"Erased again what the restore had brought back. Run `gapless erase {log}`.")
    if accept:
        kept = f" Kafka's {recovered.saved:,} are in {lost_file.name}." * bool(recovered.saved)
        out.print(f"Gave up at least {counted(recovered.given_up, 'event')}.{kept}")
        out.print("Tables that had applied lost events hold until `gapless rebuild`.")
    elif recovered.taken_back:
        out.print(f"Took back {counted(recovered.taken_back, 'event')} from Kafka.")
    else:
        out.print("There is nothing to take back: the store has all that Kafka has.")
    if streams := sorted({event.stream for event in recovered.moved}):
        out.print(
            f"{len(recovered.moved):,} events appended since the restore now follow them. They "
            f"were decided without the lost ones, so review these streams: {streams}"
        )
    err.print("Appends are open. A running relay continues by itself; else run `gapless run`.")
