"""Commands about projections: `check`, `explain`, `rebuild`, `snapshot`, `pause` and `resume`."""

from typing import Annotated

import typer

from gapless.cli.app import BUILD, OPERATE, ProjectionName, app, err, open_project, out
from gapless.errors import GaplessError, InvalidInput


@app.command(rich_help_panel=BUILD, epilog="Example: gapless check")
def check() -> None:
    """Validate the settings, the schemas and every projection. It contacts no server."""
    from gapless.connectors.sinks import keys
    from gapless.kafka import java_client, properties
    from gapless.projector.generation_start import outline
    from gapless.projector.group import Graphs
    from gapless.schema import log_schema
    from gapless.schema.records.registry import Registry
    from gapless.tables.projections import definitions
    from gapless.tables.projections.logs import check_topic
    from gapless.tables.spark import session

    with open_project() as project:
        properties.check(project.settings.kafka)
        java_client.spark_options({"bootstrap.servers": ""} | project.settings.kafka)
        Registry(project.settings.schema_registry).check()
        session.configuration(project.settings.spark)
        for log in log_schema.logs(project.root):
            log_schema.load(project.root, log)
        for name in project.settings.topics:
            check_topic(project.root, name)
        for name in project.settings.sinks:
            keys.check(project, name)
        defined = definitions.load(project.root, project.settings)
        problems = [str(error) for error in defined.bad.values()]
        for problem in problems:  # before Spark starts, which takes a while
            err.print(f"error: {problem}")
        graphs = Graphs(project.spark()) if defined.good else None
        for name, definition in sorted(defined.good.items()) if graphs else ():
            try:
                assert graphs
                outline(project, graphs, definition)
                out.print(f"{name}: ok")
            except GaplessError as error:
                problems.append(f"{name}: {error}")
                err.print(f"error: {problems[-1]}")
    if problems:
        raise typer.Exit(2)
    err.print("The project is valid.")


@app.command(rich_help_panel=BUILD, epilog="Example: gapless explain revenue")
def explain(name: ProjectionName) -> None:
    """Draw a projection's operators, each with its state and what a changed row costs."""
    from gapless.tables.projections import definitions
    from gapless.tables.projections.topic_decoder import ForeignColumns

    with open_project() as project:
        definition = definitions.load(project.root, project.settings).get(name)
        if definition.is_recomputed:
            logs = ", ".join(map(repr, definition.logs))
            out.print(
                f"Recomputed: the query runs over all events of {logs} and its answer replaces "
                "the table. The cost grows with the length of the logs."
            )
        else:
            from gapless.projector.group import Graphs
            from gapless.tables.operators.drawing import draw

            graphs = Graphs(project.spark())
            out.print("\n\n".join(draw(d.name, graphs.of(d)) for d in reversed(definition.lineage)))
    settings = definition.settings
    if others := [each.name for each in definition.group if each is not definition]:
        out.print(f"It commits together with {', '.join(others)}.")
    for each in definition.decoders.values():
        if isinstance(each, ForeignColumns):
            out.print(each.explain())
    if definition.is_recomputed:
        out.print(f"It is computed again every {settings.recompute_every:g} s, if its logs grew.")
    elif settings.on_bad_event == "hold":
        out.print("A bad event holds its partition.")
    else:
        parks = ", and its stream's later events are parked behind it" * definition.is_ordered
        out.print(f"A bad event goes to quarantine{parks}.")
    for index in settings.indexes:
        out.print(f"Index: {', '.join(index)}")
    out.print(f"Fingerprint: {definition.fingerprint}")


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless rebuild revenue")
def rebuild(
    name: Annotated[list[str] | None, typer.Argument(help="One or more projections.")] = None,
    edited: Annotated[
        bool, typer.Option("--edited", help="Every projection that has been edited.")
    ] = False,
    from_snapshot: Annotated[
        bool, typer.Option("--from-snapshot", help="Begin at the latest snapshot.")
    ] = False,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Even if a foreign topic has lost records.")
    ] = False,
) -> None:
    """Fill tables anew, with those above them, then switch them all. Reads go on throughout."""
    from gapless.projector.rebuild import rebuild
    from gapless.tables.projections import definitions

    if not (name or edited):
        raise InvalidInput("Name the projections to rebuild, or give --edited.")
    with open_project() as project:
        defined = definitions.load(project.root, project.settings)
        chosen = [defined.get(each) for each in name or ()]
        for live in project.models.find_all(defined.names).values() if edited else ():
            if not (definition := defined.get(live.name)).matches(live.fingerprint):
                chosen.append(definition)
        if not chosen:
            return err.print("No projection has been edited.")
        rebuilt = rebuild(
            project,
            project.spark(),
            *chosen,
            from_snapshot=from_snapshot,
            accept_loss=accept_loss,
            tell=out.print,
        )
    err.print(f"Rebuilt {', '.join(rebuilt)}.")
    holds = {hold: live.name for live in reversed(rebuilt.values()) for hold in live.holds}
    for hold, table in holds.items():
        err.print(f"{table}: {hold}")
    raise typer.Exit(1 if holds else 0)


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless snapshot revenue")
def snapshot(name: ProjectionName) -> None:
    """Keep a copy of a table with its cursors, for `rebuild --from-snapshot`."""
    from gapless.tables.models import generations

    with open_project() as project:
        taken = generations.snapshot(project.models, name)
    err.print(f"Took a snapshot of {name} after {taken.events:,} events.")


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless pause revenue")
def pause(name: ProjectionName) -> None:
    """Stop a table from changing, in every process and across restarts."""
    _set_paused(name, True)
    err.print(f"Paused {name}.")


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless resume revenue")
def resume(
    name: Annotated[str, typer.Argument(help="A projection, an ingested topic or a sink.")],
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go past what a foreign topic has lost.")
    ] = False,
) -> None:
    """Let a paused projection go on, or one that is held at a loss in a foreign topic."""
    if accept_loss:
        return _accept_losses(name)
    _set_paused(name, False)
    with open_project() as project:
        live = project.models.find(name)
    if live and live.holds:
        err.print(f"Resumed {name}, which is still held. {' '.join(live.holds)}")
        raise typer.Exit(1)
    return err.print(f"Resumed {name}.")


def _accept_losses(name: str) -> None:
    from gapless.connectors.sinks import consent
    from gapless.connectors.topics.ingestion import IngestCheckpoint
    from gapless.tables.models import generations

    with open_project() as project:
        topic, count = project.settings.topics.get(name), 0
        if log := topic and topic.ingest_into:
            count += IngestCheckpoint(project.store.notes, name, log).accept_losses()
        if is_sink := name in project.settings.sinks:
            count += consent.give(project.models.notes, name)
        if not (log or is_sink) or project.models.find(name):
            count += generations.accept_losses(project.models, name)
    if not count:
        raise InvalidInput(f"{name} has met no loss to accept. `gapless run --once` looks for one.")
    err.print(f"{name} goes past the loss when it next runs.")


def _set_paused(name: str, paused: bool) -> None:
    from gapless.tables.projections import definitions

    with open_project() as project:
        if name not in project.models.paused() and project.models.find(name) is None:
            definitions.load(project.root, project.settings).get(name)  # refuses a wrong name
        project.models.set_paused(name, paused)
