"""Python projections over a topic that others write."""

import pytest

pytestmark = pytest.mark.usefixtures("spark")

FOLD = """
from dataclasses import dataclass
import gapless

@dataclass(frozen=True)
class Digits:
    number: int

@gapless.fold("pay")
def digits(state: Digits | None, event: dict) -> Digits:
    return Digits((state.number if state else 0) * 10 + event["amount"])
"""


def test_a_fold_gets_each_keys_records_in_order_across_runs(theirs):
    rig = theirs().declare()
    (rig.root / "projections" / "folds.py").write_text(FOLD)
    rig.send(("a", 1), ("b", 9), ("a", 2))
    assert rig.run() == []
    rig.send(("a", 3), ("b", 8))
    assert rig.run() == []
    assert sorted(rig.sql("SELECT * FROM digits")) == [("a", 123), ("b", 98)]
    assert rig.audited("digits") == "equal"
