"""A table whose columns have only widened or grown is rebuilt with nobody's help."""

import json
from collections import Counter
from decimal import Decimal

import pytest

from tests.projector.foreign_topics.kit import TOTAL

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("spark")]


def total(rig, table="total"):
    return Decimal(rig.sql(f"SELECT total FROM {table}")[0][0])


def test_an_import_with_more_digits_or_columns_needs_no_rebuild_by_hand(theirs):
    rig = theirs()
    rig.settings["logs"] = {"log": {"topic": rig.topic, "partitions": 1}}
    rig.define("total", "WITH rows AS (SELECT * FROM log) SELECT sum(amount) AS total FROM rows")
    rig.define("twice", "SELECT total * 2 AS total FROM total")

    def load(**row):
        (rig.root / "rows.json").write_text(json.dumps(row))
        assert rig.cli("import", "rows.json", "--log", "log")[0] == 0

    load(amount=1.5)
    assert rig.run() == []
    load(amount=1000.125)
    assert (rig.run(), total(rig), total(rig, "twice")) == ([], 1001.625, 2003.25)
    load(amount=1, coupon="x")
    assert (rig.run(), total(rig), total(rig, "twice")) == ([], 1002.625, 2005.25)


def test_one_command_widens_a_topics_column_for_the_record_that_holds_it(theirs):
    rig = theirs()
    rig.send({"amount": 0.25})
    rig.save()
    rig.define("total", TOTAL)
    rig.send(1, {"amount": 0.30000000000000004}, 2)
    assert "`gapless inspect pay --save` widens" in rig.run()[0]
    rig.save("--sample", "2")
    assert (rig.run(), rig.rows("total")) == ([], Counter([("3.55000000000000004", 4)]))
