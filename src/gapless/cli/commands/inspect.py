"""Implements `gapless inspect`."""

from __future__ import annotations

from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gapless.cli.app import BUILD, AsJson, app, err, open_project, out
from gapless.cli.printing import print_json, print_table
from gapless.errors import InvalidInput, counted

if TYPE_CHECKING:
    from gapless.connectors.topics.inspection import Inspection, TopicSample
    from gapless.core.settings import Settings
    from gapless.tables.context import ProjectContext

_Sections = dict[tuple[str, ...], dict[str, Any]]
_SERVERS = "bootstrap.servers"
_PARTITION = ("partition", "start", "end", "leader", "replicas", "in sync")
_RECORD = ("partition", "offset", "time", "key", "value")


@app.command(rich_help_panel=BUILD, epilog="Example: gapless inspect payments --save")
def inspect(
    topic: Annotated[str, typer.Argument(help="A Kafka topic, or its name in this project.")],
    save: Annotated[bool, typer.Option("--save", help="Declare it, for projections.")] = False,
    name: Annotated[str | None, typer.Option(help="What queries call it, with --save.")] = None,
    bootstrap: Annotated[str | None, typer.Option(help="Brokers, as HOST:PORT.")] = None,
    registry: Annotated[str | None, typer.Option(help="The Schema Registry's URL.")] = None,
    writer_schema: Annotated[
        Path | None, typer.Option(help="An .avsc file or a descriptor set, without a registry.")
    ] = None,
    message: Annotated[str | None, typer.Option(help="Its Protobuf message.")] = None,
    logical_type: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=TYPE", help="For Debezium's JSON without its schema."),
    ] = None,
    key_column: Annotated[str | None, typer.Option(help="A column for the key.")] = None,
    headers_column: Annotated[str | None, typer.Option(help="A column for the headers.")] = None,
    sample: Annotated[int, typer.Option(min=1, help="How many records to look at.")] = 2000,
    show: Annotated[int, typer.Option(min=0, help="How many of them to print.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Show a topic's partitions, settings, formats and records."""
    from gapless.connectors.topics import declaring, inspection
    from gapless.core import settings
    from gapless.kafka.foreign_topic import ForeignTopic
    from gapless.kafka.local import stack

    named = {"key_column": key_column, "headers_column": headers_column}
    bare = _writer_settings(writer_schema, message) | {k: v for k, v in named.items() if v}
    if logical_type:
        bare["logical_types"] = dict(each.rpartition("=")[::2] for each in logical_type)
    is_in_project = save or not bootstrap or Path(settings.FILE_NAME).exists()
    with open_project() if is_in_project else nullcontext() as project:
        known = project.settings if project else settings.Settings()
        topic = known.topic(topic)
        declared = (each for each in known.topics if known.topic(each) == topic)
        name = settings.check_name("log", name or next(declared, declaring.name_for(topic)))
        given = declaring.known(project, name, topic, bare)
        kafka = _at(known.kafka, _SERVERS, bootstrap) if bootstrap or not project else project.kafka
        registered = _at(known.schema_registry, "url", registry)
        with closing(ForeignTopic(kafka, topic)) as opened:
            found = inspection.inspect(
                opened, Path.cwd(), given, registered, sample_size=sample, shown=show
            )
        _print(found, as_json)
        if save and project:
            directory = project.state_directory
            is_own = project.uses_local_kafka and bootstrap == stack.address(directory)
            sections = _servers(known, None if is_own else bootstrap, registry)
            _save(project, found, name, bare, sections)


def _writer_settings(schema: Path | None, message: str | None) -> dict[str, Any]:
    if schema is None:
        if message:
            raise InvalidInput("--message goes with --writer-schema.")
        return {}
    if schema.suffix == ".proto":
        raise InvalidInput(
            f"Compile it first: protoc --include_imports -o {schema.with_suffix('.desc')} {schema}"
        )
    if schema.suffix in (".avsc", ".json"):
        return {"format": "avro", "writer_schema": schema.as_posix()}
    chosen = {"message": message} if message else {}
    return {"format": "protobuf", "writer_schema": schema.as_posix(), **chosen}


def _at(properties: dict[str, str], key: str, address: str | None) -> dict[str, str]:
    """Returns a server's properties. The project's credentials go to its own servers only."""
    if address is None:
        return properties
    return (properties if properties.get(key, address) == address else {}) | {key: address}


def _servers(known: Settings, bootstrap: str | None, registry: str | None) -> _Sections:
    """Returns the sections that a project needs in order to reach the servers in the options."""
    sections: _Sections = {}
    for title, table, key, address in (
        ("kafka", known.kafka, _SERVERS, bootstrap),
        ("schema_registry", known.schema_registry, "url", registry),
    ):
        if address and table.get(key) != address:
            if table or "@" in address:
                raise InvalidInput(
                    f"Nothing was saved: projections would not reach this server. Set {key} under "
                    f"[{title}] in gapless.toml, with any password as a ${{VARIABLE}}."
                )
            sections[title,] = {key: address}
    return sections


def _save(
    project: ProjectContext, found: Inspection, name: str, bare: dict[str, Any], sections: _Sections
) -> None:
    from gapless.connectors.topics import declaring
    from gapless.schema import catalog, log_schema

    root, known = project.root, project.settings
    section = bare | declaring.section_for(found, name)
    if name in known.topics:
        is_taken = known.topic(name) != found.topic
        reading = {k: v for k, v in section.items() if k in ("format", "rename", *bare)}
        sections |= {} if is_taken else declaring.additions(name, known.topics[name], reading)
    else:
        sections["topics", name] = section
        is_taken = name in (*known.logs, *log_schema.logs(root), *catalog.logs(root))
        is_taken = is_taken or (project.has_store and project.store.find_log(name) is not None)
    if is_taken:
        raise InvalidInput(f"The project has another log named {name!r}. Choose one with --name.")
    if sections:
        declaring.add_sections(root, sections)
    added, retyped = declaring.save_columns(root, name, found.columns)
    for path in sections:
        err.print(f"Added [{'.'.join(path)}] to gapless.toml.")
    err.print(f"Added {counted(len(added), 'column')} to schemas/{name}.toml.")
    for line in retyped:
        err.print(line)
    if ("topics", name) in sections:
        if section.get("tombstones") == "delete":
            err.print('It says tombstones = "delete": only the latest record of each key counts.')
        err.print(f"Now write a projection, such as: SELECT * FROM {name}")


def _print(found: Inspection, as_json: bool) -> None:
    from msgspec.structs import asdict, astuple

    columns = {name: str(of) for name, of in found.columns.items()}
    if as_json:
        return print_json(asdict(found) | {"columns": columns})
    out.print(f"Topic {found.topic}, id {found.id}")
    for header, rows in (
        (_PARTITION, list(map(astuple, found.partitions))),
        (("setting", "value"), list(found.settings.items())),
        (("format", "records sampled"), list(found.formats.items())),
        (("column", "type"), list(columns.items())),
        (_RECORD, list(map(_record, found.samples))),
    ):
        if rows:
            out.print()
            print_table(header, rows)
    if found.strays:
        out.print(f"\nThese are not {found.format}, so a projection takes them as bad records:")
        print_table(_RECORD, list(map(_record, found.strays)))
    if found.schema_ids:
        out.print(f"\nSchema ids: {', '.join(map(str, found.schema_ids))}")
    if found.left_out:
        names = ", ".join(map(repr, found.left_out))[:1000]
        out.print(f"\nLeft out, since SQL could not tell them from other columns: {names}")
    for key, value in found.reading.items():
        out.print(f"\nThe records call for {key} = {value!r}.")
    for note in found.notes:
        out.print(f"\n{note}")
    return None


def _record(each: TopicSample) -> tuple[int | str, ...]:
    """Formats a record, never as `0:4`, which other commands read as a position (offset + 1)."""
    return each.partition, each.offset, each.time, each.key[:40], (each.value or "(none)")[:200]
