"""A projection with `expect = "empty"` reports its rows, and holds nothing up."""

import pytest

from gapless.errors import InvalidInput
from gapless.ops.monitoring import status_metrics
from tests.ops.lifecycle.kit import mainly_on
from tests.projector.pipeline.rig import TOTALS

OVERDRAWN = """
    SELECT stream, CAST(total AS decimal(30, 2)) AS total, double('NaN') AS odd
    FROM totals WHERE total < 0
"""


def unexpected_rows(rig):
    found = status_metrics.read(rig.project)
    return [each for each in found if each.series.name == "gapless_projection_unexpected_rows"]


@mainly_on("sqlite")
def test_a_check_reports_its_rows_until_they_are_gone(each_rig):
    rig = each_rig.declare().define("totals", TOTALS).define("overdrawn", OVERDRAWN)
    rig.append(("fine", 5), *((f"a{n:02}\x1b", -(2**60) - n) for n in range(12)))
    assert rig.cli("run", "--once")[0] == 0
    assert rig.state("overdrawn")["check"] is None
    assert not unexpected_rows(rig)
    generations = rig.sql("SELECT id, fingerprint FROM _gapless_generations ORDER BY 1")

    rig.define("overdrawn", OVERDRAWN, expect="empty").append(("fine", 1))
    assert rig.cli("run", "--once")[0] == 1
    assert rig.cli("run", "--once", "--only", "relay")[0] == 0
    assert rig.rows("totals") == rig.expected_totals()
    state = rig.state("overdrawn")
    assert (state["state"], state["check"]["rows"]) == ("current", 12)
    assert state["check"]["sample"] == [
        {"stream": f"a{n:02}\x1b", "total": f"{-(2**60) - n}.00", "odd": "NaN"} for n in range(10)
    ]
    code, text = rig.cli("status")
    assert code == 1 and not rig.json("status")["healthy"]
    assert "should be empty, and has 12 rows" in text and "and 2 more" in text
    assert f"a00\\x1b  {-(2**60)}.00" in text
    assert [each.value for each in unexpected_rows(rig)] == [12]

    rig.append(*((f"a{n:02}\x1b", 2**60 + n) for n in range(12)))
    assert rig.cli("run", "--once")[0] == rig.cli("status")[0] == 0
    assert rig.state("overdrawn")["check"] == {"rows": 0, "sample": []}
    assert rig.sql("SELECT id, fingerprint FROM _gapless_generations ORDER BY 1") == generations


def test_a_check_without_a_table_has_no_result_and_a_wrong_expectation_is_refused(rig):
    rig.define("negative", "SELECT amount FROM log WHERE amount < 0", expect="empty")
    assert rig.state("negative")["check"] is None
    with pytest.raises(InvalidInput, match=r"Invalid enum value 'full'.*expect"):
        rig.define("negative", "SELECT amount FROM log", expect="full")
