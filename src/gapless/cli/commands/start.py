"""`gapless init` and `gapless demo`."""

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
    from gapless.cli.commands.audit import print_audit
    from gapless.cli.results import as_table
    from gapless.connectors.importer import ImportOptions, import_file
    from gapless.ops.audit.audit import audit
    from gapless.ops.runner.run import Run
    from gapless.tables import query
    from gapless.tables.context import ProjectContext

    with nullcontext(folder) if folder else TemporaryDirectory(prefix="gapless-demo-") as root:
        demo.write_shop(Path(root))
        with ProjectContext(Path(root)) as project:
            for name, sql in demo.PROJECTIONS.items():
                out.print(f"\n$ cat projections/{name}.sql", style="bold")
                out.print(sql.rstrip())
            for files in demo.IMPORTS:
                for file, log in files.items():
                    _show(f"import {file} --log {log} --stream id")
                    options = ImportOptions(log=log, stream="id")
                    done = import_file(project, project.root / file, options)
                    out.print(f"{done.added:,} events")
                _show("run --once")
                with demo.ticking(err.print):
                    troubles = Run(project, once=True)()
                if troubles:
                    raise typer.Exit(1)
                for sql in ("SELECT * FROM exposure ORDER BY country", "SELECT * FROM leader"):
                    _show(f"query '{sql}'")
                    with query.read(project.models_url, sql) as result:
                        out.print("\n".join(as_table(result)))
            _show("audit")
            with demo.ticking(err.print):
                report = audit(project)
            print_audit(report)
    raise typer.Exit(0 if report.is_clean else 1)


def _show(command: str) -> None:
    out.print(f"\n$ gapless {command}", style="bold")
