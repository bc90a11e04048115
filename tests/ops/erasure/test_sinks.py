"""A sink takes one erasure after another, and is not called clean halfway through one."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable

import gapless
from gapless.connectors.sinks.sink import Sink
from gapless.errors import GaplessError
from gapless.ops.audit.audit import audit
from tests.ops.erasure.kit import in_files


@pytest.mark.extended
def test_a_delta_table_keeps_what_is_left_through_several_erasures(new_shop, monkeypatch):
    def fail(*_):
        raise GaplessError("The disk is full.")

    rig = new_shop(partitions=1)
    (rig.root / "projections" / "homes.sql").unlink()
    rig.settings |= {"projections": {}, "sinks": {"lake": {"log": "log", "url": "delta:///lake"}}}
    rig.reopen()
    assert rig.run() == []
    with monkeypatch.context() as patch:
        patch.setattr(Sink, "_commit", fail)
        patch.setattr(Sink, "_apply", lambda self, batch, saved, before: before)
        report = gapless.erase(rig.project, "log", stream="bob", fields="address")
    assert [place.note for place in report.places if place.left] == ["The disk is full."]
    assert "erased since" in audit(rig.project, ["lake"]).sinks[0].unverifiable
    assert gapless.erase(rig.project, "log", stream="ada", fields="address").is_complete
    rows = pa.table(DeltaTable(str(rig.root / "lake")).scan()).to_pydict()
    assert (rows["address"], sorted(rows["amount"])) == ([None] * 4, [1, 1, 20, 20])
    assert in_files(rig.root / "lake") == set()
    assert audit(rig.project, ["lake"]).is_clean
