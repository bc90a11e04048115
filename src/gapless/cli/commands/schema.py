"""Implements `gapless schema save`, `check`, `can-deploy` and `forget`."""

from pathlib import Path
from typing import Annotated

import typer

from gapless.cli.app import BUILD, app, err, open_project, out
from gapless.core import settings
from gapless.errors import InvalidInput

schema = typer.Typer(
    no_args_is_help=True,
    help="Keep event classes readable as they change.",
    epilog="Example: gapless schema check",
)
app.add_typer(schema, name="schema", rich_help_panel=BUILD)


@schema.command(epilog="Example: gapless schema save && git add schemas")
def save() -> None:
    """Save each new version in events.py under schemas/, with samples."""
    from gapless.schema import review

    root, logs = _logs()
    _fail_on([f"{log}: {problem}" for log in logs for problem in review.problems(root, log)])
    files = [review.save(root, log, kind) for log in logs for kind in review.unsaved(root, log)]
    for file in files:
        out.print(file.relative_to(root).as_posix())
    if not files:
        err.print("Every version is saved already.")
    _fail_on([f"{log}: {problem}" for log in logs for problem in review.problems(root, log)])


@schema.command(epilog="Example: gapless schema check")
def check() -> None:
    """Compare events.py with schemas/, and upcast every saved sample. For CI; needs no server."""
    from gapless.schema import review, versions

    root, logs = _logs()
    problems = []
    for log in logs:
        unsaved = (
            f"{kind.schema} is not saved. Run `gapless schema save`, and commit schemas/."
            for kind in review.unsaved(root, log)
        )
        problems += [f"{log}: {each}" for each in review.problems(root, log) or unsaved]
    _fail_on(problems)
    saved = sum(len(versions.load(root, log)) for log in logs)
    out.print(f"Saved versions: {saved}. All can be read.")


@schema.command("can-deploy", epilog="Example: gapless schema can-deploy")
def can_deploy() -> None:
    """Say whether running readers can read the newest version of each type in events.py."""
    from gapless.schema import catalog
    from gapless.schema.compatibility import blockers
    from gapless.store import readers

    root, logs = _logs()
    first, known = [], set[str]()
    with open_project() as project:
        for log in logs:
            recorded = readers.of(project.store, log)
            known |= recorded.keys()
            for reader, unread in blockers(catalog.reader(root, log), recorded).items():
                first.append(f"  {reader}: cannot read {', '.join(unread)} of {log}")
    if first:
        out.print("\n".join(["No. Deploy these first:", *first]))
        err.print("A projection that `gapless status` calls edited also needs its rebuild.")
        err.print("For one that is retired, run `gapless schema forget` with its two words.")
        raise typer.Exit(1)
    if known:
        out.print(f"Yes. It can be read by {', '.join(sorted(known))}.")
    else:
        out.print("Yes: no projection or consumer has recorded in this store what it reads.")


@schema.command(epilog="Example: gapless schema forget consumer mailer")
def forget(
    kind: Annotated[str, typer.Argument(help="projection or consumer.")],
    name: Annotated[str, typer.Argument(help="The projection's name, or the consumer's group.")],
) -> None:
    """Stop waiting for a retired reader. If it starts again, it is recorded again."""
    from gapless.store import readers

    with open_project() as project:
        if not readers.forget(project.store, f"{kind} {name}"):
            raise InvalidInput(f"No {kind} {name} is recorded. See `gapless schema can-deploy`.")
    err.print(f"The {kind} {name} is forgotten.")


def _logs() -> tuple[Path, list[str]]:
    """Finds the project's logs without reading its settings, whose variables CI may lack."""
    from gapless.schema import review

    root = Path.cwd().resolve()
    if not (root / settings.FILE_NAME).exists():
        settings.load(root)
    if not (logs := review.logs(root)):
        raise InvalidInput("This project has no event classes. Declare them in events.py.")
    return root, logs


def _fail_on(problems: list[str]) -> None:
    if problems:
        out.print("\n".join(problems))
        raise typer.Exit(1)
