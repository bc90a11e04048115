"""Changing events: what `gapless schema` allows, and what a change does to projections."""

import re

import pytest
from typer.testing import CliRunner

import gapless.cli.commands.schema  # noqa: F401
from gapless.cli.app import app
from gapless.errors import InvalidInput
from gapless.schema import catalog
from gapless.store import readers
from gapless.tables.projections import definitions
from tests.client.logs.shop import edit

SOLD = """
class Sold(Event, log="shop", version="1.0", encoding="protobuf"):
    item: str
    cents: int
"""
MINOR = SOLD.replace("1.0", "1.1")
MAJOR = (
    """
class SoldV2(Event, log="shop", name="Sold", version="2.0"):
    item: str
    cents: int
"""
    + SOLD
    + """
    def upcast(self):
        return SoldV2(item=self.item, cents=self.cents)
"""
)
NEW_TYPE = '\nclass Viewed(Event, log="shop"):\n    item: str\n'
FOLD = """
@dataclass
class Count:
    n: int

STEP = 1

@gapless.fold("shop")
def sales(count: Count | None, event: Event) -> Count:
    return Count(event.cents * STEP)

@gapless.projection("shop")
def items(events):
    return events.select("item")
"""


@pytest.fixture
def project(make, monkeypatch):
    project = make(SOLD, tables=FOLD, totals="SELECT item, sum(cents) FROM shop GROUP BY item")
    monkeypatch.chdir(project.root)
    assert "not saved" in schema("check")[1]
    assert schema("save") == (0, "schemas/shop/Sold-1.0.json\n")
    assert schema("check")[0] == 0
    return project


def schema(*arguments):
    result = CliRunner().invoke(app, ["schema", *arguments], catch_exceptions=False)
    return result.exit_code, result.stdout


def fingerprints(project):
    found = definitions.load(project.root, project.settings)
    return {name: found.get(name).fingerprint for name in found.names}


@pytest.mark.parametrize(
    ("events", "words"),
    [
        (MINOR + "    shop: str\n", "shop was added without a default"),
        (MINOR.replace("    cents: int\n", ""), "cents was removed"),
        (MINOR.replace("cents: int", "cents: Decimal"), "cents went from bigint to decimal"),
        (MINOR.replace("cents: int", "cents: int | None"), "to bigint or None"),
        (MINOR.replace("    item", "    shop: str = ''\n    item"), "new ones must come last"),
        (MINOR.replace("protobuf", "avro"), "encoding went from protobuf to avro"),
        (SOLD + "    shop: str = ''\n", 'Give it version="1.1"'),
        (SOLD.replace("1.0", "2.0"), "Sold 1.0 is saved and has no class"),
        (MAJOR.replace("cents=self.cents", "cents=self.euros"), "sample of Sold 1.0.*euros"),
        (SOLD + NEW_TYPE.replace("item: str", "item: int"), "one column of that name"),
    ],
)
def test_a_breaking_change_fails_the_check_and_is_not_saved(project, events, words):
    edit(project, events)
    for command in ("save", "check"):
        status, output = schema(command)
        assert status == 1
        assert re.search(words, output)
    assert len(list(project.root.glob("schemas/shop/*.json"))) == 1


def test_a_new_field_or_type_rebuilds_nothing_and_an_edited_function_only_its_table(project):
    before = fingerprints(project)
    edit(project, MINOR + "    coupon: str = 'none'\n" + NEW_TYPE)
    assert (schema("save")[0], schema("check")[0]) == (0, 0)
    assert fingerprints(project) == before

    file = project.root / "projections" / "tables.py"
    file.write_text(file.read_text().replace("STEP = 1", "STEP = 2") + "# a comment\n")
    after = fingerprints(project)
    assert [name for name in before if after[name] != before[name]] == ["sales"]


def test_an_edited_upcaster_or_a_new_value_for_a_column_in_use_needs_a_rebuild(project):
    edit(project, MAJOR)
    before = fingerprints(project)
    edit(project, MAJOR.replace("cents=self.cents", "cents=-self.cents"))
    assert fingerprints(project)["totals"] != before["totals"]

    edit(project, SOLD + NEW_TYPE)
    schema("save")
    before = fingerprints(project)
    edit(project, SOLD + NEW_TYPE.replace('"shop"', '"shop", version="1.1"') + "    cents: int = 1")
    after = fingerprints(project)
    assert [name for name in before if after[name] != before[name]] == ["sales", "totals"]


def test_can_deploy_names_the_readers_that_must_go_first(project):
    def deploy(reader, types=None):
        reads = catalog.reader(project.root, "shop").reads(types)
        readers.record(project.store, "shop", reader, reads)

    deploy("projection totals")
    deploy("consumer mailer", frozenset({"Sold"}))
    edit(project, MINOR + "    coupon: str = ''\n")
    assert schema("can-deploy")[0] == 0

    edit(project, SOLD + NEW_TYPE)
    first = "No. Deploy these first:\n  projection totals: cannot read Viewed 1.x of shop\n"
    assert schema("can-deploy") == (1, first)

    edit(project, MAJOR)
    deploy("projection totals")
    first = "No. Deploy these first:\n  consumer mailer: cannot read Sold 2.x of shop\n"
    assert schema("can-deploy") == (1, first)
    assert schema("forget", "consumer", "mailer")[0] == schema("can-deploy")[0] == 0


@pytest.mark.parametrize(
    ("events", "words"),
    [
        (SOLD.replace('"1.0"', "1.0"), 'events.py, line 9.*such as "2.0"'),
        (
            SOLD + "    extra: dict[str, object]\n",
            "Sold.extra has a type that a column cannot keep",
        ),
        (SOLD + "    extra: int | None = 1\n", "None must be its default"),
        (MAJOR.replace("upcast", "convert"), "Give it a method upcast"),
        (SOLD + "    extra: Missing\n", "events.py, line 12: NameError"),
    ],
)
def test_a_mistake_in_a_class_is_named(make, events, words):
    with pytest.raises(InvalidInput, match=words):
        make(events).log("shop")


def test_a_file_that_cannot_be_imported_stops_no_other_projection(make):
    project = make(SOLD, tables=FOLD, broken="1 / 0\n")
    found = definitions.load(project.root, project.settings)
    assert sorted(found.good) == ["items", "sales"]
    assert "projections/broken.py, line 9: ZeroDivisionError" in str(found.bad["broken.py"])
