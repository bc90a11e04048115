"""An ingested record is erased in its log, and the topic that still has it brings nothing back."""

import pytest

import gapless


@pytest.mark.extended
def test_an_ingested_field_is_erased_and_its_topic_is_named(theirs, spark):
    rig = theirs()
    rig.settings["logs"] = {"copy": {"topic": f"{rig.topic}-copy", "partitions": 1}}
    rig.declare({"home": "string", "amount": "bigint"}, ingest_into="copy")
    rig.define("homes", "SELECT home, amount FROM copy")
    rig.send(
        (b"ada", {"home": "Quince Road", "amount": 1}), (b"bob", {"home": "Mill", "amount": 2})
    )
    assert rig.run() == [] and ("Quince Road", 1) in rig.rows("homes")

    report = gapless.erase(rig.project, "copy", stream="ada", fields="home")
    assert report.is_complete and "The foreign topic pay" in [e.what for e in report.out_of_reach]
    rig.sql("DELETE FROM _gapless_notes WHERE kind = 'ingest'", "store")
    assert (rig.run(), rig.rows("homes")) == ([], {(None, 1): 1, ("Mill", 2): 1})
    assert "foreign topic" in rig.cli("erase", "pay", "--stream", "ada")[1]
