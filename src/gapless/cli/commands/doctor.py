"""`gapless doctor`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gapless.cli.app import OPERATE, AsJson, app, err, open_project, out
from gapless.cli.printing import print_json
from gapless.core.settings import FILE_NAME
from gapless.errors import InvalidInput, counted, printable
from gapless.ops.doctor.report import SEVERITIES, DoctorReport, Finding

if TYPE_CHECKING:
    from gapless.ops.doctor.clients.file import ClientFile
    from gapless.ops.doctor.examination import Examination

_SHOWN = 5

Bootstrap = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Use this cluster, and no project.")
]


@app.command(
    rich_help_panel=OPERATE,
    epilog="Example: gapless doctor --config producer.properties --client java:2.8",
)
def doctor(
    bootstrap: Bootstrap = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Check a client's properties file. With --bootstrap, also log in as it does.",
        ),
    ] = None,
    client: Annotated[
        str | None,
        typer.Option(
            metavar="NAME:VERSION",
            help="What reads that file, as in java:3.9.2 or librdkafka:2.3.",
            show_default="inferred from the file, at its newest version",
        ),
    ] = None,
    topic: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A topic to examine; * matches any text. Repeatable."),
    ] = None,
    save: Annotated[
        bool,
        typer.Option("--save", help="Accept the clients' versions and settings as they are."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Find the settings that can lose or reorder records. Exits with 1 if there are any."""
    from gapless.ops.doctor.clients import file
    from gapless.ops.doctor.examination import Examination

    is_project = config is None and bootstrap is None
    if client and not config:
        raise InvalidInput("--client says what reads a file. Name the file with --config.")
    if save and not is_project:
        raise InvalidInput("--save is for a project. Leave out --bootstrap and --config.")
    if topic and config and bootstrap is None:
        raise InvalidInput("--topic needs a cluster. Name one with --bootstrap.")
    examination, given = Examination(), file.read(config, client) if config else None
    if given:
        examination.add_file(given)
    if bootstrap is not None:
        examination.add_cluster(client_properties(bootstrap, given), topic or ())
    if is_project:
        _examine_project(examination, topic or [], save)
    report = examination.report()
    if as_json:
        parts = {"findings": report.findings, "checked": report.checked}
        print_json({"healthy": not report.has_risks, **parts, "unchecked": report.unchecked})
    else:
        _print(report)
    if given and not client:
        err.print("Defaults differ by client and version. Name yours as in --client java:3.9.2.")
    raise typer.Exit(1 if report.has_risks else 0)


def client_properties(bootstrap: str, file: ClientFile | None) -> dict[str, str]:
    from confluent_kafka import Producer

    from gapless.kafka import properties
    from gapless.ops.doctor.clients.connection import connecting

    server = r"(\w+://)?([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?"
    if not re.fullmatch(rf"{server}(, ?{server})*", bootstrap):
        raise InvalidInput("--bootstrap takes HOST:PORT, or several of those with commas.")
    login = connecting(file) if file else {}
    try:
        properties.make(Producer, properties.common(login)).close()
    except InvalidInput as error:
        name = file.name if file else "librdkafka"
        raise InvalidInput(str(error).replace("[kafka] in gapless.toml", name)) from None
    return login | {"bootstrap.servers": bootstrap}


def _examine_project(examination: Examination, topics: list[str], accept: bool) -> None:
    from gapless.ops.doctor.clients import record

    if not Path(FILE_NAME).exists():
        raise InvalidInput(
            f"There is no {FILE_NAME} here. Go to a project's folder, or name a cluster with "
            "--bootstrap HOST:PORT, or a client's file with --config FILE."
        )
    with open_project() as project:
        is_first = record.load(project.root) is None
        _ = project.kafka  # starts the local one
        examination.add_project(project, topics)
    if accept or is_first:
        try:
            examination.record_clients(project.root)
            err.print(f"Recorded the Kafka clients in {record.FILE_NAME}. Keep it in git.")
        except OSError as error:
            if accept:
                raise
            err.print(f"{record.FILE_NAME} cannot be written ({error.strerror}).")


def _print(report: DoctorReport) -> None:
    alike: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in report.findings:
        alike.setdefault((finding.severity, finding.id, finding.danger), []).append(finding)
    for findings in alike.values():
        _print_alike(findings)
    for gap in report.unchecked[: 4 * _SHOWN]:
        _say(f"not checked: {gap.subject}. {gap.reason}")
    if len(report.unchecked) > 4 * _SHOWN:
        out.print(f"not checked: {len(report.unchecked) - 4 * _SHOWN:,} more, which --json lists.")
    _say(f"Checked: {'; '.join(report.checked) or 'nothing'}.")
    severities = [finding.severity for finding in report.findings]
    risks, warnings, notes = (counted(severities.count(s), s) for s in SEVERITIES)
    incomplete = " Not everything could be checked." * bool(report.unchecked)
    out.print(f"{risks} of loss or disorder, {warnings}, {notes}.{incomplete}")


def _print_alike(findings: list[Finding]) -> None:
    first = findings[0]
    out.print(f"{first.severity}: {first.id}")
    for finding in findings[:_SHOWN]:
        _say(f"  {finding.subject}: {finding.problem}")
    if len(findings) > _SHOWN:
        out.print(f"  And {len(findings) - _SHOWN:,} more, which --json lists.")
    _say(f"  Danger: {first.danger}")
    is_shared = all(finding.fix == first.fix for finding in findings)
    _say(f"  Fix{f' for {first.subject} (--json has each one)' * (not is_shared)}: {first.fix}")
    out.print()


def _say(line: str) -> None:
    """Prints a line safely: a group's name can hold characters that move the terminal's cursor."""
    out.print(printable(line))
