"""Whatever is imported a second time is stored once, and nothing else is left out."""

import pytest

from gapless.connectors.importer import spool
from gapless.errors import Unavailable

HEADER = "key,v,at\n"
ROWS = [f"{key},{v},2024-01-01 10:00\n" for key, v in ("11", "22", "22", "13", "34")]
FILE = HEADER + "".join(ROWS)


@pytest.fixture
def store_url(new_database) -> str:
    return new_database()


def test_identical_rows_are_all_kept_and_a_renamed_file_adds_nothing(shop):
    assert shop.load(FILE).added == 5
    again = shop.load(FILE, "copy.csv")
    assert (again.added, again.known) == (0, 5)
    assert [row["v"] for row in shop.rows()] == [1, 2, 2, 3, 4]


def test_a_growing_file_adds_its_new_rows_even_when_they_widen_its_types(shop):
    rows = [*ROWS, "C4,0.125,2024-01-02 10:00\n"]
    added = [shop.load(HEADER + "".join(rows[:end])).added for end in range(1, 7)]
    assert added == [1] * 6
    assert shop.types() == {"key": "string", "v": "decimal(22,3)", "at": "timestamp"}


def test_an_interrupted_import_goes_on_where_it_stopped(shop, monkeypatch):
    def append_once(*arguments):
        if shop.events():
            raise Unavailable("The disk is full.")
        return append(*arguments)

    append = shop.project.store.append
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(spool, "_BATCH_EVENTS", 2)
        patch.setattr(shop.project.store, "append", append_once)
        shop.load(FILE)
    assert shop.load(FILE).added == 3
    assert [row["v"] for row in shop.rows()] == [1, 2, 2, 3, 4]


def test_another_file_adds_a_row_that_the_log_has_the_like_of(shop):
    shop.load(FILE)
    assert shop.load(HEADER + ROWS[4] + ROWS[1] + ROWS[0]).added == 3


@pytest.mark.parametrize("edited", [0, 1, 4])
def test_an_edited_row_is_refused_or_skipped_but_never_doubles_the_file(shop, edited):
    shop.load(FILE)
    rows = [*ROWS[:edited], "9,9,2024-01-01 10:00\n", *ROWS[edited + 1 :], ROWS[0]]
    assert f"line {edited + 2}: This file was imported" in shop.refusal(HEADER + "".join(rows))
    report = shop.load(HEADER + "".join(rows), skip_changed=True)
    assert (report.added, report.known, report.changed) == (1, 4, 1)


def test_other_options_or_new_rows_at_the_top_do_not_double_the_file(shop):
    shop.load(FILE)
    assert "other options" in shop.refusal(FILE, timezone="Asia/Tokyo")
    assert "other options" in shop.refusal(FILE, stream="v")
    assert "stored twice" in shop.refusal(HEADER + ROWS[4] + "".join(ROWS))


def test_a_file_that_only_starts_alike_is_imported_under_a_name(shop):
    shop.load(FILE)
    other = HEADER + ROWS[0] + ROWS[4]
    assert "--file-id" in shop.refusal(other)
    assert [shop.load(other, file_id="till-2").added for _ in range(2)] == [2, 0]


def test_with_ids_files_may_overlap_but_an_id_has_one_content(shop):
    assert "line 3, column 'id'" in shop.refusal("key,id\na,1\nb,1", id="id")
    assert shop.load("key,id\na,1\na,1\na,2", id="id").repeated == 1
    assert shop.load("key,id\na,3\na,2", id="id").added == 1
    assert "line 3, column 'id'" in shop.refusal("key,id\na,4\nb,2", id="id")
