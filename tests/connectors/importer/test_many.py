"""A folder or a glob, read by Spark."""

import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from gapless.cli.main import application
from gapless.connectors.importer import ImportOptions, distributed, listing
from gapless.connectors.importer.many import import_files
from gapless.errors import InvalidInput


@pytest.fixture
def write(shop, monkeypatch):
    monkeypatch.chdir(shop.project.root)

    def write(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.fixture
def load(shop, spark):
    def load(*paths, **options):
        options = ImportOptions(log="sales", stream="key", **options)
        return import_files(shop.project, list(map(Path, paths)), options)

    return load


def test_a_folder_is_one_table_in_natural_order_and_each_file_is_stored_once(shop, write, spark):
    write(
        {
            "in/day-10.csv": "key,n,on\nd,4.5,13/01/2024\n",
            "in/day-9.csv.gz": gzip.compress(b"key,n,on\nb,2,01/02/2024\nc,3,01/02/2024\n"),
            "in/day-9x.csv": "key,n,on\n",
            "in/e/more.jsonl": '{"key": "e", "n": 5, "tags": ["x"]}\n',
            "in/z-copy.csv": "key,n,on\nd,4.5,13/01/2024\n",
            "in/empty.csv": "",
            "in/_SUCCESS": "done",
            "in/.hidden/a.csv": "no",
        }
    )
    pq.write_table(pa.table({"key": ["f"], "n": [6]}), "in/f.parquet")
    shop.load("key,n\na,1\n", "in/day-1.csv")
    done = CliRunner().invoke(application(), ["import", "in", "--log", "sales", "--stream", "key"])
    assert done.stdout.endswith("Imported 5 of 7 rows into sales (1 already stored, 1 repeated).\n")
    assert "in/z-copy.csv is a copy of in/day-10.csv" in done.stderr
    assert [row["key"] for row in shop.rows()] == list("abcdef")
    assert shop.rows()[1]["on"] == "2024-02-01"  # another file showed that the day comes first
    assert (shop.types()["n"], shop.types()["tags"]) == ("decimal(20,1)", "array<string>")
    assert shop.load('{"key": "e", "n": 5, "tags": ["x"]}\n', "alone.jsonl").added == 0


def test_large_files_keep_their_order_through_the_shuffle(shop, write, load, monkeypatch):
    monkeypatch.setattr(distributed, "_BATCHES_AT_ONCE", 2)
    for number, rows in enumerate([range(21_000), range(21_000, 21_005)]):
        write({f"{number}.csv": "key,n\n" + "".join(f"k,{n}\n" for n in rows)})
    assert load("*.csv").added == 21_005
    assert [row["n"] for row in shop.rows()] == list(range(21_005))


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ("key,n\nc,3\nd,4,5\n", {}, "in/2.csv, line 3: The header has 2 fields"),
        ("key,n\nc,3\nd,n/a\n", {}, "in/2.csv, line 3, column 'n': 'n/a' is unlike"),
        ("key,n\nc,3\n,4\n", {}, "in/2.csv, line 3, column 'key': It has no value"),
        ("key,n\nc,2\n", {"id": "n"}, "in/2.csv, line 2, .* another row, at in/1.csv, line 3"),
        ("key,n\nx,0\na,1\nb,2\nc,3\n", {}, "in/2.csv, line 4: This row and the next"),
    ],
)
def test_a_fault_in_any_file_is_placed_and_nothing_is_stored(
    shop, write, load, second, options, message
):
    write({"in/1.csv": "key,n\na,1\nb,2\nc,3\n", "in/2.csv": second})
    with pytest.raises(InvalidInput, match=message):
        load("in", **options)
    assert (shop.events(), shop.types()) == ([], {})


def test_files_that_start_alike_are_refused_until_a_source_tells_them_apart(shop, write, load):
    write({"in/1.csv": "key,n\na,1\nb,2\n", "in/2.csv": "key,n\na,1\nc,3\n"})
    with pytest.raises(InvalidInput, match=r"in/2\.csv starts like in/1\.csv"):
        load("in")
    assert load("in", file_id="tills").added == 4
    assert load(shop.project.root / "in", file_id="tills").added == 0


def test_patterns_skip_what_folders_do_and_named_paths_keep_their_order(write):
    write(dict.fromkeys(["a/2.csv", "a/10.csv", "a/_temporary/3.csv", "b[1].csv", "_c/1.csv"], ""))

    def files(*paths):
        return list(map(str, listing.files(list(map(Path, paths)))))

    assert files("**/*.csv") == ["a/2.csv", "a/10.csv", "b[1].csv"]
    assert files("b[1].csv", "a/10.csv", "a", "_c") == [
        "b[1].csv",
        "a/10.csv",
        "a/2.csv",
        "_c/1.csv",
    ]
    with pytest.raises(InvalidInput, match="matches no file"):
        files("*.tsv")


@given(st.lists(st.integers(0, 10**20), unique=True), st.sampled_from(["", "part-", "²/"]))
def test_numbers_in_names_are_ordered_by_value(numbers, prefix):
    paths = {Path(f"{prefix}{number}.csv"): number for number in numbers}
    assert [paths[path] for path in sorted(paths, key=listing.natural)] == sorted(numbers)
