"""Each quick way through an import gives just what the general way does."""

import re
from dataclasses import replace
from decimal import Decimal
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from gapless.connectors.importer import (
    ImportOptions,
    numbers,
    plain_columns,
    scalars,
    shapes,
    times,
)
from gapless.connectors.importer.passes import first_pass, make_plan, second_pass
from gapless.connectors.importer.rows import Grid, RowReader
from gapless.errors import InvalidInput
from gapless.schema.types import DecimalType, Scalar

NEVER = re.compile("(?!)")
NUMBERS = st.from_regex(r"[-+]?[0159]{0,4}([.,][0159]{1,4}){0,2}", fullmatch=True)
TIMES = st.from_regex(
    r"202[34]-(02|13)-(01|29)[ T](00|23|24):[05]9:[56]0(\.[09]{1,7})?(Z|[-+](00|05|24):[036]0)?",
    fullmatch=True,
)
WORDS = st.from_regex(r"(Mon|may|e|id)[-.,]? ?(3|03 May|May 3)[-, ] ?(2024|24)", fullmatch=True)
GAPS = ["", "", " ", "?"]
KINDS = [
    ["1", "20", "2.50", " 7 ", "1,234"],
    ["2024-03-31", "31/3/2024 01:30", "2024-03-31T01:30:00Z"],
    ["true", "FALSE"],
    ["0", "-7", "30", "2.50", "-0.10"],
    ["id-2", "id-3", "", '"', "\n", '\n""', "{,"],
    ["a", 'say "é"', " b ", "007", "\0"],
]


@st.composite
def grids(draw):
    columns = [KINDS[0], *draw(st.lists(st.sampled_from(KINDS), min_size=3, max_size=3))]
    cells = [st.sampled_from(kind * 9 + GAPS) for kind in columns]
    rows = draw(st.lists(st.tuples(*cells).map(list), min_size=5, max_size=9))
    return Grid(["key", 'a"b', "c", "column_4"], lambda: iter([list(enumerate(rows, 2))]))


def outcome(source, options):
    root, count = first_pass(source, options)
    seen = [(name, list(column.shapes.items())) for name, column in root.fields.items()]
    try:
        plan = make_plan(root, ",", options, None, is_empty=True)
        return seen, list(second_pass(source, count, plan, spelled=True))
    except InvalidInput as error:
        return seen, str(error)


@settings(max_examples=200)
@given(grids(), st.booleans(), st.sampled_from([{}, {"time": "c"}, {"id": "c", "type": 'a"b'}]))
def test_by_column_equals_by_row(grid, trim, roles):
    options = ImportOptions(log="log", stream="key", trim=trim, nulls=frozenset("?"), **roles)
    by_row = RowReader(lambda: grid.rows(*grid.chunks()), dict.fromkeys(grid.names[:3]), ",")
    assert outcome(replace(by_row, grid=grid), options) == outcome(by_row, options)


@settings(max_examples=300)
@given(NUMBERS | TIMES | WORDS | st.integers() | st.decimals(allow_nan=False, allow_infinity=False))
def test_a_shape_is_the_same_without_the_shortcuts(value):
    def read():
        classify = shapes.classifier(ImportOptions(log="log", stream="key"), all_text=True)
        return classify(value), repr(times.parse(str(value), "dmy"))

    quick = read()
    with (
        patch.multiple(shapes, _SHORT_NUMBER=NEVER, _WORD=NEVER),
        patch.object(times, "_ISO", NEVER),
    ):
        assert read() == quick


@settings(max_examples=300)
@given(
    NUMBERS | TIMES | WORDS | st.text("a1290 -.,/\0é"),
    st.sampled_from([{}, {"decimal": ","}, {"date_format": "e%d"}]),
    st.booleans(),
)
def test_an_outline_has_the_shape_of_its_text(text, options, is_null):
    options = ImportOptions(log="log", stream="key", nulls=frozenset([text][:is_null]), **options)
    classify = shapes.classifier(options, all_text=True)
    texts = [text, text.replace("9", "5"), text.replace("9", "1"), text]
    assert list(map(classify, shapes.outliner(options)(texts))) == list(map(classify, texts))


@settings(max_examples=300)
@given(
    st.lists(NUMBERS | st.text("-.01\n", max_size=5), min_size=1, max_size=2),
    st.sampled_from([Scalar.BIGINT, DecimalType(2, 2), DecimalType(4, 1), DecimalType(2, 0)]),
)
def test_a_column_of_numbers_is_encoded_as_each_of_them_is(texts, of):
    encode = plain_columns.encoder(of, lambda: ".", ImportOptions(log="log", stream="key"))
    if (lines := encode(texts)) is not None:
        each = [bytes(scalars.to_exact(of, ".", text)) if text else b"" for text in texts]
        assert lines.split(b"\n") == each


@given(NUMBERS)
def test_a_plain_number_is_trimmed_and_sized_as_any_other(text):
    if plain := numbers.plain(text):
        number = numbers.trimmed(Decimal(text))
        assert plain == (f"{number:f}", *numbers.size(number))
