"""Names the copies that Gapless cannot erase, with what to do about each."""

from collections.abc import Iterator

from gapless.ops.erasure.report import OutOfReach
from gapless.tables.context import ProjectContext

_ALWAYS = {
    "Backups": "Let them expire. If you restore one, erase again whatever `gapless recover` "
    "cannot know of.",
    "Kafka's segment files": "No client can read the deleted records, but a broker removes a file "
    "only once all its records are deleted and it has been rolled, which takes up to segment.ms.",
    "Stream names, ids, types and times": "They stay, so keep personal data out of them.",
    "The kept hash": "Each event keeps a 63-bit hash of its old content. It cannot be reversed, "
    "but it can confirm a right guess of the whole event.",
    "Other services' copies": "Give their consumers `on_erasure`. Their Gapless tables and sinks "
    "follow while `gapless run` runs there. Exports, spools and printed logs are yours to delete.",
}


def out_of_reach(project: ProjectContext, log: str, has_fields: bool) -> list[OutOfReach]:
    found = _ALWAYS | dict(_particular(project, log))
    if has_fields:
        found["Metadata"] = "An erasure of fields keeps it. Erasing whole events removes it."
    return [OutOfReach(*each) for each in found.items()]


def _particular(project: ProjectContext, log: str) -> Iterator[tuple[str, str]]:
    settings = project.settings
    if any(url.startswith("postgres") for url in (project.store_url, project.models_url)):
        yield (
            "PostgreSQL's dead tuples, statistics and WAL",
            "Run VACUUM (FULL, ANALYZE) on _gapless_events, _gapless_notes, _gapless_quarantine "
            "and the tables above, and let archived WAL expire.",
        )
    if project.store_url.startswith("cassandra"):
        yield (
            "Cassandra's SSTables",
            "Run `nodetool repair`, `flush` and `compact` for the keyspace.",
        )
    for name, source in settings.sources.items():
        if (source.log or name) == log:
            yield (
                f"The source {name}",
                "Change or delete the rows there. A changed row is captured whole.",
            )
    for name, topic in settings.topics.items():
        if topic.ingest_into == log:
            yield f"The foreign topic {name}", "Have its owner delete the records."
    for name, sink in settings.sinks.items():
        if sink.log == log and sink.bigquery_table:
            yield (
                f"Time travel in the sink {name}",
                "BigQuery keeps deleted rows for up to 14 days. A table named _gapless_staging_* "
                "that a killed sink has left expires after six hours, unless you drop it.",
            )
    for file in sorted(project.root.glob("*.lost.jsonl")):
        yield (
            f"The file {file.name}",
            "It has events or rows that a restore lost. Edit or delete it.",
        )
