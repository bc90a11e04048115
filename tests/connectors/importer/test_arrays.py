"""A file that is one JSON array."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapless.connectors.importer.readers import json_array

ROWS = [{"key": "a", "n": 1, "t": 'é "],'}, {"key": "b", "n": 2, "t": "x"}]
PRETTY = json.dumps(ROWS, indent=2, ensure_ascii=False)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("f.json", json.dumps(ROWS).encode()),
        ("f.txt", PRETTY.replace("\n", "\r\n").encode("utf-8-sig")),
        ("f.json", f"\n{PRETTY}\n\n".encode("utf-16")),
        ("f.json", PRETTY.encode("cp1252")),
        ("f.json.gz", gzip.compress(PRETTY.encode(), mtime=0)),
    ],
    ids=["one line", "Windows", "UTF-16", "Windows-1252", "gzip"],
)
def test_each_element_is_a_row_as_in_json_lines(shop, name, data):
    assert (shop.load(data, name).added, shop.rows()) == (2, ROWS)
    assert shop.load("\n".join(map(json.dumps, ROWS)), "f.jsonl").added == 0


@given(st.lists(st.dictionaries(st.text(max_size=2), VALUES), max_size=3), st.integers(1, 9))
def test_the_text_may_be_cut_into_chunks_anywhere(rows, size):
    text = json.dumps(rows, indent=size % 2 or None)
    chunks = (text[at : at + size] for at in range(0, len(text), size))
    assert list(json_array._Array(chunks).rows()) == list(enumerate(rows, 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"key":"a"}, 5]', "row 2: This is not a JSON object"),
        ('[{"key":"a"},]', "row 1: A comma follows the last element"),
        ('[{"key":"a"} {"key":"b"}]', "row 1: A comma is missing"),
        ('[{"key":"a"}', "row 1: The file ends before the array does"),
        ('[{"key":"a"},{"key":"b', "row 2: Not valid JSON: Unterminated string"),
        ('[{"key":"a"}]\n[{"key":"b"}]', "row 2: More follows the array"),
        ('[{"key":"a","key":"b"}]', "'key' appears twice"),
    ],
)
def test_a_broken_array_is_refused_with_its_row(shop, text, message):
    assert message in shop.refusal(text, "f.json")
