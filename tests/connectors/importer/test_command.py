import subprocess
import sys


def gapless_import(shop, content: str, *options: str) -> subprocess.CompletedProcess[str]:
    (shop.project.root / "sales.csv").write_text(content)
    command = [sys.executable, "-m", "gapless", "import", "sales.csv", "--log", "sales"]
    return subprocess.run(
        [*command, "--stream", "key", *options],
        cwd=shop.project.root,
        capture_output=True,
        text=True,
    )


def test_the_schema_and_the_count_are_results_and_progress_is_not(shop):
    done = gapless_import(
        shop, "key,n,zip\na,?,1\nb,2,2\n", "--null", "?", "--column", "zip=string"
    )
    assert done.stdout == (
        "Saved in schemas/sales.toml:\n  key  string\n  n    bigint\n  zip  string\n"
        "Imported 2 of 2 rows into sales.\n"
    )
    assert "Storing: 2 of 2 rows" in done.stderr


def test_a_bad_row_exits_with_2_and_one_line(shop):
    done = gapless_import(shop, "key,at\na,2024-01-01\nb,soon\n", "--time", "at")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines()[-1].startswith("error: sales.csv, line 3, column 'at': 'soon'")
    assert (shop.events(), shop.types()) == ([], {})


def test_a_dry_run_shows_the_types_and_stores_nothing(shop):
    done = gapless_import(shop, "key,n\na,1.5\n", "--dry-run")
    assert "decimal(18,1)\nWould import 1 of 1 rows" in done.stdout
    assert (shop.events(), shop.types()) == ([], {})
