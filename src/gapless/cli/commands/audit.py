"""`gapless audit`."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from gapless.cli.app import OPERATE, AsJson, app, open_project, out
from gapless.cli.printing import print_json
from gapless.errors import counted
from gapless.ops.audit.report import Audit, ModelAudit, SinkAudit, SourceAudit, TopicAudit


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless audit revenue --repair")
def audit(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Sources, logs, tables or sinks.", show_default="all"),
    ] = None,
    fix: Annotated[bool, typer.Option("--repair", help="Repair, then audit again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Prove that logs equal sources, Kafka and sinks have every event, and tables are exact."""
    from gapless.ops.audit.audit import audit, repair

    notices: list[str] = []
    with open_project() as project:
        report, before = audit(project, names or ()), None
        if fix and any(part.differs for part in report.parts):
            if not as_json:
                print_audit(report)
                out.print()
            repair(project, report, notices.append if as_json else out.print)
            report, before = audit(project, names or ()), report
    if as_json:
        parts = {**asdict(report), "before_repair": before}
        print_json({"clean": report.is_clean, **parts, "repair_notices": notices})
    else:
        print_audit(report)
        if not fix and any(part.differs for part in report.parts):
            out.print("`gapless audit --repair` fixes them.")
    raise typer.Exit(0 if report.is_clean else 1)


def print_audit(report: Audit) -> None:
    for source in report.sources:
        _print_connector("source", source)
    for topic in report.topics:
        _print_topic(topic)
    for model in report.models:
        _print_model(model)
    for sink in report.sinks:
        _print_connector("sink", sink)
    if any(part.differs for part in report.parts):
        out.print("The audit found differences.")
    else:
        out.print("The audit is clean." if report.is_clean else "Not everything could be checked.")


def _print_connector(kind: str, part: SourceAudit | SinkAudit) -> None:
    unverifiable = part.unverifiable and f"unverifiable. {part.unverifiable}"
    out.print(f"{kind} {part.name}: {unverifiable or f'{part.summary}.'}")
    for detail in part.details:
        out.print(f"  {detail}")


def _print_topic(topic: TopicAudit) -> None:
    if topic.unverifiable:
        return out.print(f"log {topic.log}: unverifiable. {topic.unverifiable}")
    verdict = "differs from" if topic.damage else "agrees with"
    out.print(f"log {topic.log}: Kafka {verdict} the store on {topic.events:,} events.")
    for kind, finding in topic.findings.items():
        shown = finding.examples if kind in topic.damage else finding.examples[:2]
        positions = [f"{each.partition}:{each.position} (stream {each.stream!r})" for each in shown]
        more = ["..."] * (finding.count > len(shown))
        out.print(f"  {kind}: {finding.count:,}, at {', '.join(positions + more)}")
    if topic.erased:
        copies = ", ".join(f"{place} ({count:,})" for place, count in topic.unerased.items())
        left = f"copies left in {copies}" if copies else "no copy left"
        out.print(f"  erased: {topic.erased:,}, with {left}")
    if "unknown" in topic.findings:
        out.print(f"  The store lacks the unknown ones. Run `gapless recover {topic.log}`.")
    return None


def _print_model(model: ModelAudit) -> None:
    if model.unverifiable or (model.fault and not model.wrong_state):
        verdict = f"unverifiable. {model.unverifiable}" if model.unverifiable else model.fault
        return out.print(f"table {model.name}: {verdict}")
    is_one = model.rows == 1
    verdict = "equals" if is_one else "equal"
    if model.missing or model.unexpected:
        verdict = "does not match" if is_one else "do not all match"
    less = f", less {model.quarantined:,} in quarantine" * bool(model.quarantined)
    out.print(
        f"table {model.name}: {counted(model.rows, 'row')} {verdict} its query over "
        f"{model.events:,} events{less}.{f' {model.fault}' * bool(model.fault)}"
    )
    for kind, count, rows in (
        ("missing", model.missing, model.missing_rows),
        ("unexpected", model.unexpected, model.unexpected_rows),
    ):
        for row in rows:
            cells = (f"{k}={v!r}" if isinstance(v, str) else f"{k}={v}" for k, v in row.items())
            out.print(f"  {kind}: {', '.join(cells)}")
        if count > len(rows):
            out.print(f"  {kind}: {count - len(rows):,} more")
    for entry in model.wrong_state_entries:
        out.print(f"  {entry}")
    return None
