import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapless.errors import InvalidInput
from gapless.schema import log_schema
from gapless.schema.types import ArrayType, DecimalType, Scalar, StructType

names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=6)


def fields(types):
    pairs = st.lists(
        st.tuples(names, types), min_size=1, max_size=3, unique_by=lambda p: p[0].lower()
    )
    return pairs.map(dict)


types = st.recursive(
    st.sampled_from(Scalar) | st.builds(DecimalType, st.integers(9, 38), st.integers(0, 9)),
    lambda inner: inner.map(ArrayType) | fields(inner).map(StructType),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(fields(types))
def test_a_saved_schema_loads_the_same_and_in_order(tmp_path_factory, columns):
    root = tmp_path_factory.mktemp("project")
    columns = {f"c{name}": of for name, of in columns.items()}
    log_schema.save(root, "sales", columns)
    assert str(StructType(log_schema.load(root, "sales"))) == str(StructType(columns))


def test_nested_fields_are_saved_one_to_a_line(tmp_path):
    log_schema.save(tmp_path, "sales", {"buyer": StructType({"full name": Scalar.STRING})})
    assert 'buyer."full name" = "string"\n' in log_schema.path(tmp_path, "sales").read_text()
    assert log_schema.logs(tmp_path) == ["sales"]


def test_a_log_without_a_schema_has_none(tmp_path):
    assert log_schema.load(tmp_path, "sales") is None
    assert log_schema.logs(tmp_path) == []


def test_types_may_be_typed_loosely():
    assert log_schema.parse_type(" Array< STRUCT<Price : Decimal(9, 2)> >") == ArrayType(
        StructType({"Price": DecimalType(9, 2)})
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2\n[future]", "Upgrade Gapless"),
        ("[columns]", "format = 1"),
        ("format = 1\n[columns]\na =", "not valid TOML"),
        ('format = 1\n[columns]\na.b = "text"', "Column 'a.b': 'text' is not a type"),
        ('format = 1\n[columns]\na = "array<string"', "not a type"),
        ('format = 1\n[columns]\na = "decimal(40,2)"', "1 to 38 digits"),
        ('format = 1\n[columns]\na = "string"\nA = "string"', "differ only in letter case"),
        ('format = 1\n[columns]\n_Time = "string"', "'_time' of its own"),
    ],
)
def test_a_bad_schema_is_refused_with_its_file_and_cause(tmp_path, text, message):
    (tmp_path / "schemas").mkdir()
    log_schema.path(tmp_path, "sales").write_text(text)
    with pytest.raises(InvalidInput, match=rf"schemas/sales\.toml.*{message}"):
        log_schema.load(tmp_path, "sales")
