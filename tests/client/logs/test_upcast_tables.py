"""Tables over renamed, split and dropped events, and waiting for several of them."""

import json
from uuid import uuid4

import pytest

from gapless.errors import Behind, InvalidInput, Rejected
from gapless.ops.runner.run import Run
from gapless.tables.projections import definitions
from tests.client.logs.shop import classes
from tests.client.logs.test_projections import is_clean, rows
from tests.client.logs.test_upcasters import AMOUNTS, EVERYTHING, history

MAIL = 'class Mailed(Event, log="mail"):\n    pass'
FOLDS = """
@dataclass
class Trail:
    amounts: list[int]
    last: str

@gapless.fold("shop", key="_type")
def trail(state: Trail | None, event: Debited, id) -> Trail:
    return Trail([*(state.amounts if state else []), event.amount], id)
"""
TABLES = {
    "ends": "SELECT min_by(amount, _version) AS a, max_by(amount, _version) AS z FROM shop "
    "WHERE _type = 'Debited' AND _version > 2",
    "newest": "SELECT _stream, _type, amount FROM latest.shop",
    "shares": "SELECT sum(600 DIV (amount - 99)) AS total, count(*) AS n FROM shop",
    "mails": "SELECT count(*) AS n FROM mail",
    "folds": FOLDS,
}


@pytest.mark.extended
def test_parts_are_ordered_and_a_split_event_is_set_aside_whole(make, spark, kafka):
    toml = f"""
        kafka."bootstrap.servers" = "{kafka}"
        logs.shop = {{ partitions = 1, topic = "shop-{uuid4().hex}" }}
        logs.mail = {{ partitions = 1, topic = "mail-{uuid4().hex}" }}
        projections.shares.on_bad_event = "quarantine"
    """
    project = make(EVERYTHING + MAIL, toml, **TABLES)
    log, events = project.log("shop"), classes(project)
    first = log.append("s", history(events)[:4], id="k")
    bad = log.append("t", events.Bundled(amounts=[100, 99, 101]), id="bad")
    dropped = log.append("s", events.Pinged())
    mail = project.log("mail").append("m", events.Mailed())
    assert Run(project, once=True)() == []

    assert rows(project, "SELECT * FROM ends") == [(AMOUNTS[0], AMOUNTS[-1])]
    assert rows(project, "SELECT * FROM newest ORDER BY 1") == [(s, "Charged", 1) for s in "st"]
    [(_, amounts, last)] = rows(project, "SELECT * FROM trail")
    assert (json.loads(amounts), last) == ([5, 1, *AMOUNTS, 100, 99, 101], "bad.1#3")
    applied = [5, 1, *AMOUNTS, 1]
    assert rows(project, "SELECT * FROM shares") == [
        (sum(-(600 // (99 - each)) for each in applied), len(applied))
    ]
    assert all(is_clean(project, spark, name) for name in ("ends", "newest", "trail", "shares"))

    project.wait_for([first, dropped, mail], ["shares", "mails", "trail"], timeout=0)
    with pytest.raises(Rejected, match="quarantine show shares"):
        project.wait_for([first, bad], ["trail", "shares"], timeout=0)
    with pytest.raises(InvalidInput, match="'mail' is not read by ends or trail"):
        project.wait_for([first, mail], ["ends", "trail"], timeout=0)
    with pytest.raises(InvalidInput, match="mails does not read the log 'shop'"):
        project.wait_for(first, ["ends", "mails"], timeout=0)
    with pytest.raises(Behind, match="mails has not reached event 0:2"):
        later = project.log("mail").append("m", events.Mailed())
        project.wait_for([first, mail, later], ["ends", "mails"], timeout=0)


def test_the_latest_by_version_alone_is_refused_where_parts_share_one(make):
    frame = "@gapless.projection('shop', merge='latest', key='_stream')\ndef last(e): return e"
    project = make(EVERYTHING, frames=frame)
    with pytest.raises(InvalidInput, match="_upcast_part"):
        definitions.load(project.root, project.settings).get("last")
