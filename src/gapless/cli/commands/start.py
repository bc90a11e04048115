"""`gapless init` and `gapless demo`."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from gapless.cli import scaffold
from gapless.cli.app import BUILD, app, err, out


@app.command(rich_help_panel=BUILD, epilog="Example: gapless init shop")
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write an empty project."""
    scaffold.init(folder)
    err.print(
        f"Made a project in {folder.resolve()}. Next, follow a database with `gapless follow URL "
        "TABLE...`, fill a log with `gapless import FILE`, read a topic with `gapless inspect "
        "TOPIC`, or declare a service's events in events.py."
    )


@app.command(rich_help_panel=BUILD, epilog="Example: gapless demo shop")
def demo(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Keep the project here.")
    ] = None,
) -> None:
    """Keep a join over a generated shop's changing rows, through Kafka and Spark, and audit it."""
    from gapless.cli import demo

    with (
        nullcontext(folder) if folder else TemporaryDirectory(prefix="gapless-demo-") as root,
        demo.ticking(err.print) as postpone_tick,
    ):
        is_clean = _tour(Path(root), postpone_tick)
    raise typer.Exit(0 if is_clean else 1)


def _tour(root: Path, postpone_tick: Callable[[], None]) -> bool:
    from gapless.cli import demo
    from gapless.cli.commands.audit import print_audit
    from gapless.cli.results import as_table
    from gapless.connectors.importer import ImportOptions, import_file
    from gapless.ops.audit.audit import audit
    from gapless.ops.runner.run import Run
    from gapless.tables import query
    from gapless.tables.context import ProjectContext
    from gapless.tables.spark import jvm

    def show(command: str) -> None:
        postpone_tick()
        out.print(f"\n$ {command}", style="bold")

    demo.write_shop(root)
    with ProjectContext(root) as project:
        for name, sql in demo.PROJECTIONS.items():
            show(f"cat projections/{name}.sql")
            out.print(sql.rstrip())
        for files in demo.IMPORTS:
            for file, log in files.items():
                show(f"gapless import {file} --log {log} --stream id")
                options = ImportOptions(log=log, stream="id")
                done = import_file(project, project.root / file, options)
                out.print(f"{done.added:,} events")
            show("gapless run --once")
            if Run(project, once=True)():
                return False
            for sql in ("SELECT * FROM exposure ORDER BY country", "SELECT * FROM leader"):
                show(f"gapless query '{sql}'")
                with query.read(project.models_url, sql) as result:
                    out.print("\n".join(as_table(result)))
        show("gapless audit")
        report = audit(project)
    jvm.stop()  # here, while it ticks, since the first Spark writes its class archive as it exits
    postpone_tick()
    print_audit(report)
    return report.is_clean
