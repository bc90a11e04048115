"""Files that span several reads and blocks, and what an import makes of them.

Run this file with the Python of release 0.1 to write `release_outcomes.json` again.
"""

import hashlib
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

OUTCOMES = Path(__file__).with_name("release_outcomes.json")
_NOTES = ["tea", "", 'say ""é""', "a,b", "two\nlines", " padded ", "\\u0000", "?", "{,"]


def sales(**lines: str) -> str:
    """2,500 rows. An argument such as `row_7` replaces one."""
    rows = [
        lines.get(
            f"row_{n}",
            f"{n - 9},user-{n * 7 % 400},{n % 50 - 3}.{n % 20 * 5:02},{n % 3 * n or ''},"
            f'2024-03-{n % 28 + 1:02} 10:{n % 60:02}:00,"{_NOTES[n % len(_NOTES)]}"',
        )
        for n in range(2500)
    ]
    return "\n".join(["n,key,price,count,at,note", *rows, ""])


def row(key="a", price="1", note=""):
    return f"9999,{key},{price},1,2024-03-01 10:00:00,{note}"


CASES = {
    "plain": (sales(), {"time": "at"}),
    "ids and types": (sales(), {"id": "n", "type": "price", "time": "at"}),
    "nulls and trimming": (sales(), {"nulls": frozenset({"?", "25", "user-"}), "trim": True}),
    "unusual numbers": (sales(row_5=row(price="-0.0"), row_1500=row(price="+1e2")), {}),
    "blank and long rows": (sales(row_1=",,", row_900="", row_1700=row() + ",,"), {}),
    "a footer": (sales() + "x\ny\n", {"footer_rows": 2}),
    "totals": (sales() + "Total,,1,,,\n", {}),
    "an outlier": (sales(row_2100=row(price="n/a")), {}),
    "a short row before an open quote": (sales(row_1500="1,a", row_1503='"a"b'), {}),
    "the header again": (sales(row_2000="n,key,price,count,at,note"), {}),
    "a long name before a NUL": (sales(row_1500=row("k" * 1025), row_1502=row(note="\0")), {}),
    "a NUL before a long name": (sales(row_1500=row(note="\0"), row_1502=row("k" * 1025)), {}),
    "no stream": (sales(row_2400=row(" ")), {}),
}


def outcome(folder: Path, load, content: str, options: dict) -> dict:
    """`load` imports a file into the project in the folder, whose store is `store.db`."""
    (folder / "file.csv").write_text(content, encoding="utf-8", newline="")
    try:
        report = load(folder / "file.csv", {"log": "sales", "stream": "key"} | options)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    columns = "partition, position, stream, version, id, type, metadata, payload, ends_append"
    columns += ", time, checksum" * ("time" in options)  # otherwise the clock gives them
    with closing(sqlite3.connect(folder / "store.db")) as store:
        events = store.execute(f"SELECT {columns} FROM _gapless_events ORDER BY 1, 2").fetchall()
    return {
        "columns": {name: str(of) for name, of in report.columns.items()},
        "notes": list(report.notes),
        "added": report.added,
        "events": hashlib.sha256(repr(events).encode()).hexdigest(),
    }


def new_project(folder: Path) -> Path:
    (folder / "gapless.toml").write_text(f'[store]\nurl = "sqlite:///{folder}/store.db"\n')
    return folder


def _of_release(content: str, options: dict) -> dict:
    from gapless.importer.job import import_file
    from gapless.importer.options import Options
    from gapless.project import Project

    with tempfile.TemporaryDirectory() as name, Project(new_project(Path(name))) as project:

        def load(path, given):
            return import_file(project, path, Options(**given))

        return outcome(Path(name), load, content, options)


if __name__ == "__main__":
    outcomes = {name: _of_release(*case) for name, case in CASES.items()}
    OUTCOMES.write_text(json.dumps(outcomes, indent=2) + "\n")
